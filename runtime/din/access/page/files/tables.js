// Executors, links and recoveries, in words and figures.

import { byId, html, show } from "./dom.js";
import { ago, bytes, compact, duration, layers, NOTHING, number, oneWay, stateOf, toneOf } from "./format.js";

const ESTIMATE = "≈ is a link's even share of the time that the quickest recent step spent outside its stages.";

export function drawTables({ at, stages, links, recoveries }) {
  const executors = stages.flatMap((stage) => stage.replicas.map((each) => executorRow(stage, each)));
  const columns = ["Executor", "Node", "Layers", "State"];
  show(byId("executors"), table(columns, ["Weights / memory", "KV tokens", "Step"], executors, "None has registered."));
  show(
    byId("links"),
    table(["From", "To"], ["One way"], links.map(linkRow), "None yet."),
    links.some((link) => link.source === "steps") && html("p", { class: "faint" }, ESTIMATE),
  );
  const losses = recoveries.map((each) => recoveryItem(each, at));
  show(byId("recoveries"), losses.length ? html("ol", {}, losses) : faint("No executor has been lost."));
}

const faint = (text) => html("p", { class: "faint" }, text);
const small = (text, kind = "") => text && html("small", { class: kind }, text);
const named = (name) => html("code", {}, name ?? "scheduler");

function table(words, figures, rows, otherwise) {
  const kind = (index) => (index < words.length ? "" : "number");
  const headings = [...words, ...figures].map((text, index) => html("th", { scope: "col", class: kind(index) }, text));
  const cell = (content, index) => html("td", { class: kind(index), "data-heading": headings[index].textContent }, content);
  const body = rows.map((row) => html("tr", {}, row.map(cell)));
  return rows.length ? html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body)) : faint(otherwise);
}

const executorRow = (stage, each) => [
  [named(each.name), small(each.ranks > 1 && `${each.ranks} ranks`)],
  [each.node || NOTHING, small(each.site)],
  [layers(stage.layers), small(stage.role === "prefill" && "prefill")],
  html("span", { class: `pill ${toneOf(each.state)}` }, stateOf(each)),
  `${bytes(each.weight_bytes)} / ${bytes(each.memory_bytes)}`,
  each.loading ? NOTHING : `${compact(each.kv_used_tokens)} / ${compact(each.kv_tokens)}`,
  duration(each.step_ms),
];

const linkRow = (link) => [
  [named(link.sender), small(link.sender_site)],
  [named(link.receiver), small(link.receiver_site)],
  [
    oneWay(link),
    small(link.megabits_per_second && `${number(link.megabits_per_second)} Mbit/s`),
    small(link.degraded && "degraded", "bad"),
  ],
];

function recoveryItem({ node_id, layers: held, reason, at, seconds }, now) {
  const [tone, pause] =
    seconds == null ? ["bad", "still paused"] : seconds ? ["warn", `paused ${duration(1000 * seconds)}`] : ["good", "no pause"];
  const when = html("time", { title: new Date(1000 * at).toLocaleString() }, ago(now - at));
  return html(
    "li",
    {},
    html("div", {}, named(node_id), html("small", {}, when, ` · layers ${layers(held)} · ${reason}`)),
    html("span", { class: `pill ${tone}` }, pause),
  );
}
