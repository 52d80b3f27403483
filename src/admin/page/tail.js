// The tail: its filter, its polling and its bounded list of rows.

import { arrange, element, find, write } from "./dom.js";
import { Filter } from "./filter.js";
import { clock, count } from "./format.js";
import { ask, explain, sleep } from "./gateway.js";
import { makeRow } from "./row.js";

/** Of each kind, so that a flood of accepted records does not push out the rejected ones. */
const KEPT = 100;
const MAX_TOPICS = 50;
const PAINT_INTERVAL = 400;
const [INTERVAL, BUSY_INTERVAL, RETRY] = [250, 20, 1000];
const TYPING = 250;

const [rows, topic, text, pause] = ["#rows", "#topic", "#text", "#pause"].map(find);
const topics = new Set();
/** The gateway keeps this tab's place in the tail under this name, from one request to the next and through a reload. */
const viewer = crypto.getRandomValues(new Uint32Array(2)).join("-");

/** The filter as it was last entered, and the view of the last one that has been applied. */
let wanted;
let view = { items: [], hidden: [] };
let isPaused = false;
let arrivals = 0;

const key = (item) => `${item.time} ${item.id}`;

/** The last `KEPT` of each kind, newest first. */
function newest(items) {
  const seen = { accepted: 0, rejected: 0, refused: 0 };
  return items.sort((a, b) => b.time - a.time || b.order - a.order).filter((item) => seen[item.kind]++ < KEPT);
}

function take(lines) {
  // A view that is opened starts with recent items, which may be here already.
  const known = new Set(view.items.map(key));
  for (const line of lines) {
    if (line.opened) {
      if (view.isOpen) view.gapAt = Date.now();
    } else if (line.skipped) {
      view.skipped += line.skipped;
    } else if (!known.has(key(line))) {
      view.items.push({ ...line, order: arrivals++ });
      view.unshown++;
      if (line.topic && topics.size < MAX_TOPICS) topics.add(line.topic);
    }
  }
  view.items = newest(view.items);
  view.isOpen = true;
}

/** Rows that do not match are hidden, and come back with a filter that they match. */
async function applyFilter(filter) {
  const held = [...new Map([...view.hidden, ...view.items].map((item) => [key(item), item])).values()];
  const verdicts = await Promise.all(held.map((item) => filter.matches(item)));
  const [items, hidden] = [true, false].map((verdict) => newest(held.filter((_, index) => verdicts[index] === verdict)));
  view = { filter, items, hidden, unshown: 1, skipped: 0, problem: "Connecting" };
  setPaused(false);
}

/** Returns how long to wait before the next time. */
async function poll() {
  let response;
  try {
    response = await ask(`tail?once=true&viewer=${viewer}&recent=${3 * KEPT}&${view.filter.query}`);
    const lines = (await response.text()).split("\n").filter(Boolean);
    take(lines.map((line) => JSON.parse(line)));
    view.problem = "";
    return lines.length > KEPT / 2 ? BUSY_INTERVAL : INTERVAL;
  } catch (error) {
    // What a broken reply held is not sent again.
    if (response) view.gapAt = Date.now();
    view.problem = explain(error);
    return RETRY;
  }
}

async function follow() {
  for (;;) {
    if (wanted.query !== view.filter?.query) await applyFilter(wanted);
    // A hidden tab gives up its place among the viewers, unless it waits for a beacon that the sample might miss.
    await sleep(document.hidden && !view.filter.query ? INTERVAL : await poll());
  }
}

function readFilter() {
  wanted = new Filter(find("[name=kind]:checked").value, topic.value.trim(), text.value.trim());
}

function setPaused(value) {
  isPaused = value;
  write(pause, isPaused ? "Resume" : "Pause");
  paint();
}

function paint() {
  if (document.hidden) return;
  if (!isPaused && view.unshown) {
    arrange(rows, view.items, makeRow);
    arrange(find("#topics"), [...topics].sort(), (name) => element("option", "", name));
    view.unshown = 0;
  }
  const skipped = view.skipped ? ` · ${count(view.skipped)} skipped` : "";
  const gap = view.gapAt ? ` · gap before ${clock(view.gapAt)}` : "";
  if (view.problem) write(find("#flow"), view.problem, view.problem === "Connecting" ? "quiet" : "bad");
  else if (isPaused) write(find("#flow"), `Paused · ${count(view.unshown)} new${skipped}${gap}`, "warn");
  else write(find("#flow"), `Live${skipped}${gap}`, skipped || gap ? "warn" : "good");
  find("#flow").title = [
    skipped && "More came than this page could read. A filter lets less through.",
    gap && "The tail was interrupted, so rows from before that time may be missing.",
  ].join(" ").trim();
  const isEmpty = !view.items.length && !view.problem;
  find("#empty").hidden = !isEmpty || Boolean(view.filter.query);
  find("#no-match").hidden = !isEmpty || !view.filter.query;
}

function setFilter(kind, search) {
  find(`[name=kind][value="${kind}"]`).checked = true;
  [topic.value, text.value] = ["", search];
  readFilter();
}

export function showReason(kind, reason) {
  setFilter(kind, `"error":"${reason}"`);
  find("#tail header").scrollIntoView({ block: "nearest" });
}

export function startTail() {
  let typing;
  find("#tail header").addEventListener("input", (event) => {
    clearTimeout(typing);
    typing = setTimeout(readFilter, event.target.type === "radio" ? 0 : TYPING);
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
  readFilter();
  follow();
  setInterval(paint, PAINT_INTERVAL);
}
