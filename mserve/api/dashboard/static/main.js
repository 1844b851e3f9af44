// Follows the server's stream of snapshots, and asks for the key when it is refused.

import * as api from "./api.js";
import { byId, setText } from "./dom.js";
import { History, idOf } from "./history.js";
import { showModel } from "./model.js";
import { showGpus, showModels } from "./sidebar.js";
import { aimAt } from "./try.js";

const RECONNECT_MS = 1000;
const SILENCE_MS = 5000;

const history = new History();
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
let stream = new AbortController();
let described = ""; // The server sends workers and a traceback for this model alone.
let latest = null;
let silence; // A frozen server, or a lost network, does not close the stream.

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  const key = byId("key").value.trim().replace(/^"(.*)"$/, "$1"); // As copied from the JSON.
  byId("key").value = "";
  if (!/^[ -~]+$/.test(key)) return askForKey("A key has only ASCII letters, digits and signs.");
  api.setKey(key);
  watch();
};
byId("sign-out").onclick = () => {
  api.forgetKey();
  location.reload();
};
onhashchange = () => latest && draw(latest);
watch();

async function watch() {
  stream.abort();
  const { signal } = (stream = new AbortController());
  while (!signal.aborted) {
    try {
      for await (const snapshot of api.snapshots(described, signal)) {
        clearTimeout(silence);
        silence = setTimeout(showNoAnswer, SILENCE_MS);
        history.add(snapshot);
        draw((latest = snapshot));
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof api.KeyRefused) {
        const advice = "That key is wrong, or has expired. `mserve status` renews an expired one.";
        return askForKey(api.hasKey() ? advice : "");
      }
      showNoAnswer();
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}

function askForKey(reason) {
  api.forgetKey();
  clearTimeout(silence);
  latest = null;
  for (const id of ["app", "no-models", "sign-out"]) byId(id).hidden = true;
  byId("sign-in").hidden = false;
  setText(byId("refusal"), reason);
  showHealth("Locked", "");
  byId("key").focus();
}

function draw(snapshot) {
  const models = snapshot.models.toSorted((a, b) => inOrder(idOf(a), idOf(b)));
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !api.hasKey();
  byId("app").hidden = !models.length;
  byId("no-models").hidden = models.length > 0;
  byId("app").classList.remove("stale");
  setText(byId("server"), `${snapshot.version} on ${snapshot.host}`);
  const failed = models.filter((model) => model.state === "FAILED").length;
  if (snapshot.stopping) showHealth("Stopping", "LOADING");
  else if (failed) showHealth(`${failed} of ${models.length} failed`, "FAILED");
  else showHealth(...(snapshot.ready ? ["Healthy", "READY"] : ["Loading", "LOADING"]));
  if (!models.length) return;

  const wanted = new URLSearchParams(location.hash.slice(1)).get("model");
  const chosen =
    models.find((model) => idOf(model) === wanted) ??
    models.find((model) => model.name === described) ??
    models[0];
  showModels(models, chosen, history);
  showGpus(snapshot.gpus);
  showModel(chosen, history.of(chosen));
  aimAt(chosen);
  if (chosen.name !== described) {
    described = chosen.name;
    watch();
  }
}

function showNoAnswer() {
  showHealth("No answer from the server", "FAILED");
  byId("app").classList.add("stale");
}

function showHealth(text, state) {
  setText(byId("health"), text);
  byId("health").dataset.state = state;
}
