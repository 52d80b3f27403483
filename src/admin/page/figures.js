// Shows one reading of /status.json: the sinks, sources, pools, journal and reasons.

import { arrange, element, find, write } from "./dom.js";
import { age, bytes, count, rate } from "./format.js";

/** A cell that is faint at zero, and otherwise has `tone`. */
const figure = (value, format = count, tone = "") => [format(value), value ? tone : "quiet"];

/** `cells` gives the [text, tone] of a row's state and of its five figures. */
function showTable(table, entries, cells) {
  const names = Object.keys(entries);
  const make = (name) =>
    element("tr", "", element("th", "", name), ...["state", "", "", "", "", ""].map((kind) => element("td", kind)));
  arrange(table.tBodies[0], names, make).forEach((row) => {
    cells(entries[row.key], row.key).forEach((cell, index) => write(row.cells[index + 1], ...cell));
  });
  table.hidden = !names.length;
}

function showFill(tier, status, notReadyAt) {
  const [used, limit] = [status[`journal_${tier}_bytes`], status[`journal_${tier}_limit_bytes`]];
  const [, text, bar] = find(`#${tier}`).children;
  const share = limit ? used / limit : 0;
  write(text, `${bytes(used)} of ${bytes(limit)}`);
  bar.dataset.tone = share > notReadyAt ? "bad" : share > notReadyAt * 0.85 ? "warn" : "";
  bar.firstChild.style.width = used ? `max(3px, ${share * 100}%)` : "0";
}

function showFacts(status, sample) {
  const facts = {
    "Requests/s": figure(sample.requests, rate),
    Connections: figure(status.connections),
    ...(status.lua_memory_bytes > 0 && {
      "Lua memory": figure(status.lua_memory_bytes, bytes),
      "Lua errors": figure(status.lua_errors_total, count, "bad"),
    }),
  };
  const make = (name) => element("div", "", element("dt", "", name), element("dd"));
  arrange(find("#facts"), Object.keys(facts), make).forEach((fact) => write(fact.lastChild, ...facts[fact.key]));
}

function showReasons(status, onReason) {
  const groups = {
    rejected: status.events_rejected_total,
    refused: status.requests_refused_total,
    unrecorded: { opted_out: status.requests_opted_out_total },
  };
  const totals = new Map(
    Object.entries(groups).flatMap(([kind, reasons]) =>
      Object.entries(reasons ?? {}).map(([reason, total]) => [`${kind} ${reason}`, total]),
    ),
  );
  const make = (key) => {
    const [kind, reason] = key.split(" ");
    const parts = [element("code", "", reason), element("span", `kind ${kind}`, kind), element("span")];
    if (kind === "unrecorded") return element("div", "", ...parts);
    return Object.assign(element("button", "", ...parts), { title: "Show in the tail", onclick: () => onReason(kind, reason) });
  };
  // Not by count, which would move a button from under the pointer.
  const keys = [...totals.keys()].filter((key) => totals.get(key));
  arrange(find("#reasons"), keys, make).forEach((row) => write(row.lastChild, count(totals.get(row.key))));
  find("#no-reasons").hidden = keys.length > 0;
}

function showCauses(sinks) {
  const down = Object.keys(sinks).filter((name) => sinks[name].down_reason);
  const causes = arrange(find("#causes"), down, () => element("li"));
  causes.forEach((cause) => write(cause, `${cause.key} is down: ${sinks[cause.key].down_reason}`, "bad"));
}

export function showFigures(status, sample, onReason) {
  showTable(find("#sinks"), status.sinks, (sink, name) => [
    sink.down_reason ? ["down", "bad"] : ["up", "good"],
    figure(sample.delivered.get(name), rate),
    figure(sink.backlog_records, count, sink.down_reason ? "bad" : ""),
    figure(sink.backlog_bytes, bytes),
    figure(sink.oldest_age_seconds, age, sink.oldest_age_seconds >= 30 ? "warn" : ""),
    figure(sink.set_aside_total, count, "warn"),
  ]);
  showCauses(status.sinks);
  const ago = (time) => (time ? `${age(status.time - time)} ago` : "not yet");
  showTable(find("#sources"), status.sources, (source, name) => [
    sample.limited.get(name) > 0 ? ["limited", "warn"] : ["ok", "good"],
    figure(sample.sent.get(name), rate),
    source.rate_limit ? [count(source.rate_limit)] : ["none", "quiet"],
    figure(source.limited_total, count, "warn"),
    figure(source.rejected_total, count, "warn"),
    [Object.values(source.key_last_used_seconds ?? {}).map(ago).join(", ")],
  ]);
  showTable(find("#pools"), status.pools, (pool, name) => [
    pool.workers_active >= pool.workers_limit ? ["full", "warn"] : ["ok", "good"],
    figure(sample.served.get(name), rate),
    [`${count(pool.workers_active)} of ${count(pool.workers_limit)}`],
    figure(pool.workers_idle),
    figure(pool.queue, count, "warn"),
    figure(pool.slow_requests_total, count, "warn"),
  ]);
  showFill("memory", status, 0.7);
  showFill("spill", status, 0.9);
  write(find("#damage"), status.journal_damaged_total ? `${count(status.journal_damaged_total)} damaged` : "", "bad");
  showFacts(status, sample);
  showReasons(status, onReason);
}
