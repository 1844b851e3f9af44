// The chosen model: its counts, charts, workers and last failure.

import { Chart } from "./chart.js";
import { byId, html, setText } from "./dom.js";
import * as format from "./format.js";

const COUNTS = {
  requests: "Requests",
  failures: "Failed",
  refused: "Refused",
  retries: "Retried",
  restarts: "Restarts",
};

const SETTINGS = {
  batchSize: ["Largest batch", format.count],
  maxBatchDelay: ["Wait for a batch", (ms) => format.seconds(ms / 1e3)],
  jobQueueSize: ["Longest queue", format.count],
  responseTimeout: ["Timeout", format.seconds],
};

const charts = [
  new Chart("Requests a second", format.number, [
    ["rate", "answered", "blue"],
    ["failures", "failed", "red"],
    ["refused", "refused", "orange"],
  ]),
  new Chart("Latency", format.seconds, [
    ["mean", "mean", "blue"],
    ["p99", "p99", "violet"],
    ["queued", "in the queue", "orange"],
  ]),
  new Chart("Batch size", format.number, [["batch", "mean", "blue"]]),
  new Chart("Queue", format.number, [
    ["queue", "waiting", "orange"],
    ["workers", "workers", "green"],
  ]),
];
byId("charts").append(...charts.map((chart) => chart.element));

export function showModel(model, points) {
  document.querySelector("main").dataset.state = byId("state").dataset.state = model.state;
  setText(byId("name"), model.name);
  setText(byId("state"), format.sentence(model.state));
  setText(byId("role"), role(model));
  for (const id of ["counts", "charts", "try", "pool"]) byId(id).hidden = !model.counts;
  showFailure(model.description?.lastFailure ?? model.lastFailure);
  if (!model.counts) return;
  showCounts(model.counts);
  showWorkers(model);
  showSettings(model.description ?? {});
  for (const chart of charts) chart.show(points);
}

function role({ version, isDefault, trafficShare }) {
  const share = trafficShare && `${trafficShare}% of the traffic`;
  return [version && `version ${version}`, isDefault && "default", share].filter(Boolean).join(" · ");
}

function showCounts(counts) {
  const entries = Object.entries(COUNTS).map(([key, name]) =>
    entry(name, format.count(counts[key]), key !== "requests" && counts[key] ? "bad" : ""),
  );
  byId("counts").replaceChildren(...entries);
}

function showWorkers({ workers, targetWorkers, minWorkers, maxWorkers, description }) {
  const ready = workers.filter((worker) => worker.status === "READY").length;
  const range = maxWorkers > minWorkers ? `, scaling from ${minWorkers} to ${maxWorkers}` : "";
  setText(byId("scale"), `${ready} of ${targetWorkers} ready${range}`);
  const rows = (description?.workers ?? []).map((worker) => {
    const state = format.sentence(worker.status) + (worker.loadingAt ? `: ${worker.loadingAt}` : "");
    const onGpu = worker.gpuMemoryUsage ? ` (${format.bytes(worker.gpuMemoryUsage)})` : "";
    const cells = [
      worker.id,
      html("span", { class: "dot", "data-state": worker.status }, state),
      worker.device + onGpu,
      worker.pid || "–",
      format.bytes(worker.memoryUsage),
      format.age(worker.startTime),
    ];
    return html("tr", {}, ...cells.map((cell) => html("td", {}, cell)));
  });
  byId("workers").replaceChildren(...rows);
}

function showSettings(description) {
  const entries = Object.entries(SETTINGS)
    .filter(([key]) => key in description)
    .map(([key, [name, show]]) => entry(name, show(description[key])));
  byId("settings").replaceChildren(...entries);
}

const entry = (name, value, tone = "") =>
  html("div", {}, html("dt", {}, name), html("dd", { class: tone }, value));

function showFailure(failure) {
  byId("failure").hidden = !failure;
  if (!failure) return;
  const { time, summary, location, remedy, traceback } = failure;
  const when = time && `${format.age(time)} ago, at ${new Date(time).toLocaleString()}`;
  setText(byId("failure-time"), when ?? "");
  setText(byId("failure-summary"), summary);
  setText(byId("failure-location"), location ? `At ${location}` : "");
  setText(byId("failure-remedy"), remedy ? `Fix: ${remedy}` : "");
  setText(byId("failure-traceback"), traceback ?? "");
}
