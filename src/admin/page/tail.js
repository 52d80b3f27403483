// The tail: its filter, its stream and its bounded list of rows.

import { arrange, element, find, write } from "./dom.js";
import { count } from "./format.js";
import { explain, follow } from "./gateway.js";
import { makeRow } from "./row.js";

/** Of each kind, so that a flood of accepted records does not push out the rejected ones. */
const KEPT = 100;
const MAX_TOPICS = 50;
const PAINT_INTERVAL = 400;
const RETRY = 1000;
const TYPING = 250;

const [rows, topic, text, pause] = ["#rows", "#topic", "#text", "#pause"].map(find);
const topics = new Set();

/** What the present filter has brought. */
let view;
let control, timer;
let isPaused = false;

function readFilter() {
  const filter = { kind: find("[name=kind]:checked").value, topic: topic.value.trim(), text: text.value.trim() };
  return new URLSearchParams(Object.entries(filter).filter(([, value]) => value)).toString();
}

function take(item) {
  const kept = view.items[item.kind];
  kept.push(Object.assign(item, { order: view.total++ }));
  if (kept.length > KEPT) kept.shift();
  if (item.topic && topics.size < MAX_TOPICS) topics.add(item.topic);
}

async function connect() {
  control?.abort();
  clearTimeout(timer);
  const own = (control = new AbortController());
  // A hidden tab gives up its place among the viewers, unless it waits for a beacon that the sample might miss.
  if (document.hidden && !view.filter) return;
  // A new stream starts with recent items, which may be here already.
  const seenUntil = Object.fromEntries(Object.entries(view.items).map(([kind, kept]) => [kind, kept.at(-1)?.time ?? 0]));
  let problem = "Reconnecting";
  await follow(`tail?recent=${3 * KEPT}&${view.filter}`, own, (lines) => {
    view.problem = "";
    for (const item of lines.map((line) => JSON.parse(line))) {
      if (item.skipped) view.skipped += item.skipped;
      else if (item.time > seenUntil[item.kind]) {
        seenUntil[item.kind] = 0;
        take(item);
      }
    }
  }).catch((error) => (problem = explain(error)));
  if (control !== own) return;
  view.problem = problem;
  timer = setTimeout(connect, RETRY);
}

function applyFilter() {
  const filter = readFilter();
  if (filter === view?.filter) return;
  view = { filter, items: { accepted: [], rejected: [], refused: [] }, total: 0, shown: 0, skipped: 0, problem: "Connecting" };
  rows.replaceChildren();
  setPaused(false);
  connect();
}

function setPaused(value) {
  isPaused = value;
  write(pause, isPaused ? "Resume" : "Pause");
  paint();
}

function paint() {
  if (document.hidden) return;
  if (!isPaused && view.shown < view.total) {
    arrange(rows, Object.values(view.items).flat().sort((a, b) => b.order - a.order), makeRow);
    arrange(find("#topics"), [...topics].sort(), (name) => element("option", "", name));
    view.shown = view.total;
  }
  const skipped = view.skipped ? ` · ${count(view.skipped)} skipped` : "";
  if (view.problem) write(find("#flow"), view.problem, view.problem === "Connecting" ? "quiet" : "bad");
  else if (isPaused) write(find("#flow"), `Paused · ${count(view.total - view.shown)} new${skipped}`, "warn");
  else write(find("#flow"), `Live${skipped}`, "good");
  find("#flow").title = skipped && "More came than this page could read. A filter lets less through.";
  const isEmpty = !view.total && !view.problem;
  find("#empty").hidden = !isEmpty || Boolean(view.filter);
  find("#no-match").hidden = !isEmpty || !view.filter;
}

function setFilter(kind, wanted) {
  find(`[name=kind][value="${kind}"]`).checked = true;
  [topic.value, text.value] = ["", wanted];
  applyFilter();
}

export function showReason(kind, reason) {
  setFilter(kind, `"error":"${reason}"`);
  find("#tail header").scrollIntoView({ block: "nearest" });
}

export function startTail() {
  let typing;
  find("#tail header").addEventListener("input", (event) => {
    clearTimeout(typing);
    typing = setTimeout(applyFilter, event.target.type === "radio" ? 0 : TYPING);
  });
  pause.addEventListener("click", () => setPaused(!isPaused));
  find("#clear").addEventListener("click", () => {
    setFilter("", "");
    text.focus();
  });
  // A row must hold still from the moment that it is reached for.
  for (const name of ["pointerdown", "focusin"]) {
    rows.addEventListener(name, (event) => event.target !== rows && setPaused(true));
  }
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.type === "search") return;
    event.preventDefault();
    text.focus();
  });
  document.addEventListener("visibilitychange", () => view.filter || connect());
  applyFilter();
  setInterval(paint, PAINT_INTERVAL);
}
