// Draws an explanation as a heat map of its words or pixels, whichever handler wrote it.

import { html } from "./dom.js";

const WORD_SCORES = {
  importances: "",
  importances_answer_start: "The answer's start",
  importances_answer_end: "The answer's end",
};
const MAP_CELLS = 56; // Single pixels are too noisy to read.
const HEAT = [[8, 6, 32], [86, 16, 110], [188, 55, 84], [249, 142, 9], [252, 255, 164]];

// Gives no elements if the reply has a shape of its own.
export function drawExplanation(reply) {
  if (reply?.explanations) return drawExplanation(reply.explanations);
  if (reply?.length === 1 && reply[0]?.constructor === Object) return drawExplanation(reply[0]);
  if (Array.isArray(reply?.words)) {
    return Object.entries(WORD_SCORES)
      .filter(([key]) => areNumbers(reply[key]) && reply[key].length === reply.words.length)
      .flatMap(([key, name]) => drawWords(name || title(reply), reply.words, reply[key]));
  }
  const grid = strength(reply?.importances ?? reply);
  return grid ? [drawPixels(title(reply), grid)] : [];
}

function title({ target, words }) {
  if (words?.[target?.word] !== undefined) return `Why ${words[target.word]} is ${target.label}`;
  const name = target?.label ?? target?.answer ?? target;
  return typeof name === "string" ? `Why ${name}` : "";
}

function drawWords(heading, words, scores) {
  const most = scores.reduce((a, b) => Math.max(a, Math.abs(b)), 0) || 1;
  const coloured = (word, score, attributes) => {
    const tone = score > 0 ? "blue" : "orange";
    const span = html("span", { class: `word ${tone}`, ...attributes }, String(word));
    span.style.setProperty("--strength", (Math.abs(score) / most).toFixed(3));
    return span;
  };
  const line = html("p", { class: "words", dir: "auto" });
  for (const [index, word] of words.entries()) {
    line.append(coloured(word, scores[index], { title: scores[index].toFixed(4) }), " ");
  }
  const key = html("p", { class: "key" }, coloured("for", most), " ", coloured("against", -most));
  return [html("h3", {}, heading), line, key];
}

// Beside the picture and not over it, since the model may have seen only a crop.
function drawPixels(heading, grid) {
  const step = Math.ceil(Math.max(grid.length, grid[0].length) / MAP_CELLS);
  const [width, height] = [grid[0].length, grid.length].map((size) => Math.ceil(size / step));
  const cells = new Float64Array(width * height);
  for (const [y, row] of grid.entries()) {
    for (const [x, value] of row.entries()) {
      cells[Math.floor(y / step) * width + Math.floor(x / step)] += value;
    }
  }
  // A few outliers would leave all the rest black.
  const sorted = cells.toSorted();
  const most = sorted[Math.floor(cells.length * 0.995)] || sorted.at(-1) || 1;
  const image = new ImageData(width, height);
  cells.forEach((value, index) => image.data.set([...heat(value / most), 255], index * 4));
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "Heat map" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const caption = [heading, "Bright matters most."].filter(Boolean).join(". ");
  return html("figure", {}, canvas, html("figcaption", {}, caption));
}

function heat(share) {
  const place = Math.min(share, 0.999) * (HEAT.length - 1);
  const [low, high] = HEAT.slice(Math.floor(place));
  return low.map((channel, index) => channel + (high[index] - channel) * (place % 1));
}

// Rows of pixels, which may be inside channels, which may be inside a batch.
function strength(values) {
  if (!Array.isArray(values) || !values.length) return null;
  if (values.every((row) => areNumbers(row) && row.length === values[0].length)) {
    return values.map((row) => row.map(Math.abs));
  }
  const layers = values.map(strength);
  const fits = (grid) => grid?.length === layers[0].length && grid[0].length === layers[0][0].length;
  if (!layers[0] || !layers.every(fits)) return null;
  return layers.reduce((a, b) => a.map((row, y) => row.map((value, x) => value + b[y][x])));
}

const areNumbers = (values) =>
  Array.isArray(values) && values.length > 0 && values.every(Number.isFinite);
