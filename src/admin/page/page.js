// The live page: polls the status, and hands it to the charts and the figures.

import { Chart } from "./chart.js";
import { find, write } from "./dom.js";
import { showEntrance } from "./empty.js";
import { showFigures } from "./figures.js";
import { age, clock, compact, count, latency, rate } from "./format.js";
import { ask, explain, sleep } from "./gateway.js";
import { History } from "./history.js";
import { showReason, startTail } from "./tail.js";

const INTERVAL = 1000;
const SINK_COLOURS = 5;

const history = new History();
const events = new Chart(find("#events"), { value: rate, axis: compact, least: 2 });
const backlog = new Chart(find("#backlog"), { value: count, axis: compact, least: 10 });
const latencies = new Chart(find("#latency"), { value: latency, axis: latency, least: 0.0001 });
let lastSeen;

const series = (name, colour = name) => ({ name, colour, read: (sample) => sample[name] });

function showReadiness(text, tone) {
  write(find("#readiness"), text, tone);
}

function show(status) {
  const sample = history.add(status);
  const sinks = Object.keys(status.sinks);
  const down = sinks.filter((name) => status.sinks[name].down_reason);
  if (!status.ready) showReadiness(`Not ready: ${status.not_ready_reason}`, "bad");
  else if (down.length) showReadiness(`Ready, but ${down.join(", ")} ${down.length > 1 ? "are" : "is"} down`, "warn");
  else showReadiness("Ready", "good");
  write(find("#server"), `${status.host} · ${status.version} · pid ${status.pid} · up ${age(status.uptime_seconds)}`);
  document.title = `${status.ready ? "" : "Not ready · "}${status.host} · beacongate`;

  showEntrance(status);
  showFigures(status, sample, showReason);
  events.show(history.samples, [series("accepted"), series("rejected"), series("refused")]);
  latencies.show(history.samples, [series("p50", "hue-0"), series("p99", "hue-1")]);
  backlog.show(
    history.samples,
    sinks.map((name, index) => ({ name, colour: `hue-${index % SINK_COLOURS}`, read: (s) => s.backlog?.get(name) })),
  );
}

function showFailure(error) {
  history.addGap();
  showReadiness(`${explain(error)}${lastSeen ? `. Figures are from ${clock(lastSeen)}` : ""}`, "bad");
  document.title = "Unreachable · beacongate";
  for (const chart of [events, backlog, latencies]) chart.show(history.samples);
}

async function poll() {
  for (;;) {
    const status = await ask("status.json")
      .then((response) => response.json())
      .catch(showFailure);
    find("#figures").classList.toggle("stale", !status);
    if (status) {
      lastSeen = Date.now();
      show(status);
    }
    await sleep(INTERVAL);
  }
}

startTail();
poll();
