// Line charts in SVG. A point that lacks a series' value is a gap in that line.

import { html, setText, svg } from "./dom.js";
import { SPAN_S } from "./history.js";

const MARGIN = { left: 52, right: 4, top: 7, bottom: 20 };
const SPANS_S = [60, 120, SPAN_S];

export class Chart {
  #series;
  #format;
  #plot;
  #values;
  #points = [];
  #pointerX = null;

  // Each of `series` is [the key in a point, its name, its colour].
  constructor(title, format, series) {
    [this.#format, this.#series] = [format, series];
    this.#plot = svg("svg", { role: "img", "aria-label": `${title}, over the last minutes` });
    this.#values = series.map(([key]) => html("b", { "data-series": key }));
    const legend = series.map(([, name, tone], index) =>
      html("span", { class: `dot ${tone}` }, name, this.#values[index]),
    );
    const header = html("header", {}, html("h2", {}, title), ...legend);
    this.element = html("section", { class: "card chart" }, header, this.#plot);
    this.#plot.onpointermove = (event) =>
      this.#pointAt(event.clientX - this.#plot.getBoundingClientRect().left);
    this.#plot.onpointerleave = () => this.#pointAt(null);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  show(points) {
    this.#points = points;
    this.#draw();
  }

  #pointAt(x) {
    this.#pointerX = x;
    this.#draw();
  }

  #draw() {
    const points = this.#points;
    const box = this.#plot.getBoundingClientRect();
    if (!points.length || !box.width) return;
    const now = points.at(-1).at;
    const span = SPANS_S.find((span) => span >= now - points[0].at) ?? SPAN_S;
    const top = roundUp(highest(points, this.#series.map(([key]) => key)));
    const [right, bottom] = [box.width - MARGIN.right, box.height - MARGIN.bottom];
    const x = (at) => right - ((now - at) / span) * (right - MARGIN.left);
    const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

    const parts = [];
    for (const value of [0, top / 2, top]) {
      const label = { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" };
      parts.push(svg("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }));
      parts.push(svg("text", label, value ? this.#format(value) : "0"));
    }
    for (const [ago, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
      const label = { x: x(now - ago), y: box.height - 3, "text-anchor": anchor };
      parts.push(svg("text", label, ago ? `${ago} s ago` : "now"));
    }
    for (const [index, [key, , tone]] of [...this.#series.entries()].reverse()) {
      if (index > 0 && !highest(points, [key])) continue; // A flat red line would only alarm.
      parts.push(svg("g", { class: tone }, ...paths(points, key, x, y, index === 0)));
    }

    let shown = points.at(-1);
    if (this.#pointerX !== null) {
      const distance = (point) => Math.abs(x(point.at) - this.#pointerX);
      shown = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
      const at = x(shown.at);
      parts.push(svg("line", { class: "cursor", x1: at, x2: at, y1: MARGIN.top, y2: bottom }));
    }
    this.#plot.replaceChildren(...parts);
    for (const [index, [key]] of this.#series.entries()) {
      setText(this.#values[index], shown[key] === undefined ? "–" : this.#format(shown[key]));
    }
  }
}

export function drawSparkline(element, points, key) {
  const recent = points.slice(-30);
  const top = highest(recent, [key]);
  const x = (at) => 55 - ((recent.at(-1).at - at) / 30) * 54;
  element.replaceChildren(...(top ? paths(recent, key, x, (v) => 23 - (v / top) * 21, true) : []));
}

function paths(points, key, x, y, isFilled) {
  const runs = [[]];
  for (const point of points) {
    if (point[key] === undefined) runs.push([]);
    else runs.at(-1).push([x(point.at).toFixed(1), y(point[key]).toFixed(1)]);
  }
  const drawn = runs.filter((run) => run.length);
  // The `h0` makes a dot of a run that has one point.
  const line = drawn.map((run) => `M${run.join("L")}h0`).join("");
  const area = drawn.map((run) => `M${run.join("L")}V${y(0)}H${run[0][0]}Z`).join("");
  const fill = isFilled ? [svg("path", { class: "area", d: area })] : [];
  return [...fill, svg("path", { class: "line", d: line })];
}

const highest = (points, keys) =>
  Math.max(0, ...points.flatMap((point) => keys.map((key) => point[key] ?? 0)));

// To a value whose half is round too.
function roundUp(value) {
  if (!value) return 2;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [2, 4, 6, 8, 10].find((step) => step * unit >= value * (1 - 1e-9));
}
