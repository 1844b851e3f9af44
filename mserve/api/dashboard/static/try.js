// The box that sends a text or a file to the chosen model.

import { parseJson, request, texts } from "./api.js";
import { byId, html } from "./dom.js";
import { drawExplanation } from "./explanation.js";
import * as format from "./format.js";
import { idOf } from "./history.js";

const MAX_SHOWN_CHARACTERS = 100_000;

const form = byId("try");
const picture = byId("picture").querySelector("img");
let model = null;
let file = null;
let running = new AbortController();

export function aimAt(chosen) {
  if (model && idOf(model) !== idOf(chosen)) clear();
  model = chosen;
}

form.onsubmit = (event) => {
  event.preventDefault();
  run(event.submitter?.value ?? "predictions");
};
byId("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};
byId("choose").onclick = () => (file ? setFile(null) : byId("file").click());
byId("file").onchange = (event) => setFile(event.target.files[0]);
form.ondragover = (event) => {
  event.preventDefault();
  form.classList.add("dropping");
};
form.ondragleave = () => form.classList.remove("dropping");
form.ondrop = form.onpaste = (event) => {
  form.classList.remove("dropping");
  const [dropped] = (event.dataTransfer ?? event.clipboardData).files;
  if (!dropped) return;
  event.preventDefault();
  setFile(dropped);
};
picture.onload = () => (byId("picture").hidden = false);

function setFile(chosen) {
  clear();
  file = chosen;
  byId("file").value = "";
  byId("text").hidden = Boolean(file);
  byId("choose").textContent = file ? `Remove ${file.name}` : "Choose a file";
  byId("picture").hidden = true;
  URL.revokeObjectURL(picture.src);
  if (file?.type.startsWith("image/")) picture.src = URL.createObjectURL(file);
}

function clear() {
  running.abort();
  byId("answer").replaceChildren();
  byId("outcome").textContent = "";
}

async function run(route) {
  clear();
  const { signal } = (running = new AbortController());
  const path = ["dashboard", route, model.name, model.version].map(encodeURIComponent).join("/");
  const began = performance.now();
  const report = (outcome) => {
    const took = format.seconds((performance.now() - began) / 1e3);
    byId("outcome").textContent = `${outcome} in ${took}`;
  };
  byId("outcome").textContent = "Waiting for the model";
  try {
    const response = await request(path, { method: "POST", body: body(), signal });
    await show(response, route === "explanations");
    report(`HTTP ${response.status}`);
  } catch (error) {
    if (signal.aborted) return;
    const message = error.cause ? error.message : "The connection was lost before the answer ended.";
    byId("answer").append(html("p", { class: "bad", role: "alert" }, message));
    report(error.cause ? `HTTP ${error.cause}` : "Failed");
  }
}

// As with `mserve predict`, JSON is labelled as such, and anything else is bare bytes.
function body() {
  const text = byId("text").value;
  const isJson = file ? /\.json$/i.test(file.name) : parseJson(text) instanceof Object;
  return new Blob([file ?? text], { type: isJson ? "application/json" : "" });
}

async function show(response, isExplanation) {
  const written = byId("answer").appendChild(html("pre", {}));
  let whole = "";
  for await (const part of texts(response)) {
    written.append(part.slice(0, Math.max(0, MAX_SHOWN_CHARACTERS - whole.length)));
    whole += part;
  }
  const drawn = isExplanation ? drawExplanation(parseJson(whole)) : [];
  if (drawn.length) {
    written.replaceWith(...drawn);
  } else if (whole.length > MAX_SHOWN_CHARACTERS) {
    const more = format.count(whole.length - MAX_SHOWN_CHARACTERS);
    written.after(html("p", { class: "quiet" }, `${more} more characters are not shown.`));
  }
}
