// Asks for the key, and keeps the page up to date.

import * as api from "./api.js";
import { clearChat, offerModels } from "./chat.js";
import { byId, html, show } from "./dom.js";
import { toneOf } from "./format.js";
import { drawPipeline } from "./pipeline.js";
import { drawPlots } from "./plots.js";
import { drawTables } from "./tables.js";

const POLL_MS = 1000;
const main = document.querySelector("main");
let timer, latest;
let polls = 0;

async function poll() {
  clearTimeout(timer);
  const turn = ++polls;
  const [models, status] = await Promise.allSettled([api.get("v1/models"), api.get("admin/status")]);
  if (turn !== polls) return; // the key has changed meanwhile
  if (models.reason?.status === 401) return askForKey(api.key && "That key was refused.");
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);

  const isAdmin = status.reason?.code !== "not_admin";
  const failure = models.reason ?? (isAdmin && status.reason);
  main.classList.toggle("stale", Boolean(failure));
  if (failure) {
    if (failure instanceof api.Refusal) return showState("unavailable", failure.message);
    return showState("no answer", "the scheduler does not answer; trying again");
  }
  latest = status.value;
  main.hidden = false;
  byId("gate").hidden = true;
  byId("forget").hidden = !api.key;
  byId("network").hidden = !isAdmin;
  byId("not-admin").hidden = isAdmin;
  offerModels(models.value.data.map((each) => each.id));
  showNetwork(latest?.model ?? models.value.data[0].id);
}

function showNetwork(model) {
  document.title = `${model} · DIN`;
  show(byId("model"), model);
  show(byId("about"), latest?.layer_count && `${latest.layer_count} layers in ${latest.weight_type}`);
  showState(latest?.state, latest?.problem);
  draw();
}

function draw() {
  if (latest) for (const part of [drawPipeline, drawPlots, drawTables]) part(latest);
}

function showState(state, problem) {
  show(byId("state"), state && html("span", { class: `pill ${toneOf(state)}` }, state));
  show(byId("problem"), problem);
  byId("problem").hidden = !problem;
}

function askForKey(refusal) {
  polls++;
  clearTimeout(timer);
  api.setKey("");
  latest = null;
  showNetwork("");
  document.title = "DIN";
  show(byId("refusal"), refusal);
  main.hidden = byId("forget").hidden = true;
  byId("gate").hidden = false;
  byId("key").focus();
}

byId("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  const given = byId("key").value.trim();
  byId("key").value = "";
  if (!/^[ -~]+$/.test(given)) return askForKey("That is not a key."); // no header could carry it
  api.setKey(given);
  poll();
});
byId("forget").addEventListener("click", () => {
  clearChat();
  askForKey();
});
document.addEventListener("visibilitychange", () => document.hidden || !byId("gate").hidden || poll());
addEventListener("resize", draw);
poll();
