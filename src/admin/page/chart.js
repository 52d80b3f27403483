// A line chart of the history, whose legend gives the newest values, or those under the pointer.

import { arrange, element, write } from "./dom.js";
import { clock } from "./format.js";
import { SPAN } from "./history.js";

const MIN_SPAN = 60_000;
const [LEFT, TOP, BOTTOM] = [46, 8, 18];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

/** A round number, whose half is round too, of at least `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 0.999);
}

/** The stretches of points that have a value. */
function stretches(points) {
  const found = [[]];
  for (const point of points) Number.isFinite(point[1]) ? found.at(-1).push(point) : found.push([]);
  return found.filter((stretch) => stretch.length);
}

export class Chart {
  #samples = [];
  #series = [];
  #pointer;

  /** `value` and `axis` format figures. The scale reaches at least to `least`. */
  constructor(card, { value, axis, least }) {
    const [svg, legend, caption] = ["svg", ".legend", ".when"].map((selector) => card.querySelector(selector));
    Object.assign(this, { svg, legend, caption, unit: caption.textContent, value, axis, least });
    const point = (x) => {
      this.#pointer = x;
      this.#draw();
    };
    svg.addEventListener("pointermove", (event) => point(event.clientX - svg.getBoundingClientRect().left));
    svg.addEventListener("pointerleave", () => point(undefined));
    new ResizeObserver(() => this.#draw()).observe(svg);
  }

  /** Each series has a `name`, a `colour` that is a class, and `read`, which takes its value from a sample. */
  show(samples, series = this.#series) {
    [this.#samples, this.#series] = [samples, series];
    this.#draw();
  }

  #draw() {
    const [samples, series] = [this.#samples, this.#series];
    if (!samples.length) return;
    const { width, height } = this.svg.getBoundingClientRect();
    const end = samples.at(-1).time;
    const span = Math.min(SPAN, Math.max(MIN_SPAN, end - samples[0].time));
    const top = ceiling(Math.max(this.least, ...series.flatMap(({ read }) => samples.map(read)).filter(Number.isFinite)));
    const floor = height - BOTTOM;
    const x = (time) => width - 3 - ((end - time) / span) * (width - 3 - LEFT);
    const y = (value) => floor - (value / top) * (floor - TOP);
    const upright = (time, name) => shape("path", { class: name, d: `M${x(time)},${TOP}V${floor}` });

    const shapes = [0, top / 2, top].flatMap((level) => [
      shape("path", { class: "grid", d: `M${LEFT},${Math.round(y(level)) + 0.5}H${width}` }),
      shape("text", { x: LEFT - 8, y: y(level) + 4, "text-anchor": "end" }, this.axis(level)),
    ]);
    const step = [15e3, 30e3, 60e3, 120e3].find((step) => x(end) - x(end - step) >= 72) ?? SPAN;
    for (let time = end - (end % step); time > end - span; time -= step) {
      if (x(time) < width - 26) shapes.push(shape("text", { x: x(time), y: height - 2, "text-anchor": "middle" }, clock(time)));
    }
    for (const { time } of samples.filter((sample) => sample.isRestart)) {
      shapes.push(upright(time, "restart"), shape("text", { x: x(time) - 4, y: TOP + 11, "text-anchor": "end" }, "new server"));
    }

    const distance = (sample) => Math.abs(x(sample.time) - this.#pointer);
    const isPointed = this.#pointer !== undefined;
    const chosen = isPointed ? samples.reduce((a, b) => (distance(a) < distance(b) ? a : b)) : samples.at(-1);
    if (isPointed) shapes.push(upright(chosen.time, "cursor"));
    // The first series is drawn last, so that it shows where lines coincide.
    for (const { colour, read } of [...series].reverse()) {
      for (const points of stretches(samples.map((sample) => [x(sample.time), y(read(sample))]))) {
        const line = `M${points.map((point) => point.map((n) => n.toFixed(1))).join("L")}`;
        shapes.push(shape("path", { class: `area ${colour}`, d: `${line}V${floor}H${points[0][0]}Z` }));
        shapes.push(shape("path", { class: `line ${colour}`, d: `${line}h0` }));
      }
      const cy = y(read(chosen));
      if (Number.isFinite(cy)) shapes.push(shape("circle", { class: colour, cx: x(chosen.time), cy, r: 2.5 }));
    }
    this.svg.replaceChildren(...shapes);
    this.#label(chosen, isPointed);
  }

  #label(sample, isPointed) {
    write(this.caption, isPointed ? `at ${clock(sample.time)}` : this.unit);
    const names = this.#series.map(({ name }) => name);
    const make = (name) => element("div", "", element("dt", "", name), element("dd"));
    arrange(this.legend, names, make).forEach((entry, index) => {
      const { colour, read } = this.#series[index];
      entry.className = colour;
      write(entry.lastChild, this.value(read(sample)), read(sample) ? "" : "quiet");
    });
  }
}
