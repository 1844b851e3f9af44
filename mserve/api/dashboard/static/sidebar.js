// The list of models, and the GPUs.

import { drawSparkline } from "./chart.js";
import { byId, html, setText, svg } from "./dom.js";
import * as format from "./format.js";
import { idOf } from "./history.js";

// Rows are kept and updated, as a new one would lose the focus or swallow a click.
let rows = new Map();

byId("filter").oninput = applyFilter;

export function showModels(models, chosen, history) {
  const former = rows;
  rows = new Map(models.map(idOf).map((id) => [id, former.get(id) ?? newRow(id)]));
  if ([...rows.keys()].join("\n") !== [...former.keys()].join("\n")) {
    byId("models").replaceChildren(...rows.values());
    applyFilter();
  }
  for (const model of models) {
    const link = rows.get(idOf(model)).firstChild;
    const [name, note, sparkline] = link.children;
    const points = history.of(model);
    const rate = `${format.number(points.at(-1)?.rate ?? 0)} req/s`;
    const activity = model.state === "READY" ? rate : format.sentence(model.state);
    link.dataset.state = model.state;
    link.setAttribute("aria-current", model === chosen);
    setText(name, model.name);
    setText(note, [model.version, activity].filter(Boolean).join(" · "));
    drawSparkline(sparkline, points, "rate");
  }
}

export function showGpus(gpus) {
  const cards = gpus.map(({ device, busyPercent, usedBytes, totalBytes }) =>
    html(
      "div",
      { class: "card" },
      html("h2", {}, device, html("span", { class: "quiet" }, `${busyPercent}% busy`)),
      html("meter", { value: usedBytes, max: totalBytes, "aria-label": "Memory" }),
      `${format.bytes(usedBytes)} of ${format.bytes(totalBytes)}`,
    ),
  );
  byId("gpus").replaceChildren(...cards);
}

function newRow(id) {
  const parts = [html("span", { class: "dot" }), html("span", { class: "quiet" }), svg("svg", {})];
  const link = html("a", { href: `#${new URLSearchParams({ model: id })}`, title: id }, ...parts);
  return html("li", {}, link);
}

function applyFilter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  for (const [id, row] of rows) row.hidden = !id.toLowerCase().includes(wanted);
}
