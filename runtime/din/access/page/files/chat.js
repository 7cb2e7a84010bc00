// The chat box.

import { stream } from "./api.js";
import { byId, html, show } from "./dom.js";
import { duration, number } from "./format.js";

const [log, box, button, models] = ["messages", "message", "send", "models"].map(byId);
let history = [];
let answering = null; // an AbortController

export function offerModels(names) {
  if (JSON.stringify(names) === JSON.stringify([...models.options].map((each) => each.value))) return;
  const chosen = models.value;
  models.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

export function clearChat() {
  answering?.abort();
  history = [];
  log.replaceChildren();
}

async function ask(question) {
  const turns = history; // a new chat may begin before this answer ends
  const answer = html("p");
  const note = html("small");
  log.append(
    html("div", { class: "said user" }, html("p", {}, question)),
    html("div", { class: "said assistant" }, answer, note),
  );
  log.scrollTop = log.scrollHeight;
  const asked = { role: "user", content: question };
  setAnswering(new AbortController());
  try {
    show(note, await write([...turns, asked], answer));
  } catch (error) {
    const wasStopped = answering.signal.aborted;
    note.className = wasStopped ? "" : "bad";
    show(note, wasStopped ? "stopped" : error.message);
    if (!wasStopped && !answer.textContent) box.value ||= question; // to be tried again
  }
  if (answer.textContent) turns.push(asked, { role: "assistant", content: answer.textContent });
  setAnswering(null);
}

// Streams the answer into `element`, and returns a line about its speed.
async function write(messages, element) {
  const body = { model: models.value, messages, stream: true, stream_options: { include_usage: true } };
  const began = performance.now();
  let first, usage, ending;
  for await (const event of stream("v1/chat/completions", body, answering.signal)) {
    const [choice] = event.choices;
    first ??= performance.now();
    usage = event.usage ?? usage;
    ending = choice?.finish_reason ?? ending;
    if (choice?.delta.content) following(() => element.append(choice.delta.content));
  }
  const tokens = usage?.completion_tokens;
  const parts = [
    tokens && `${number(tokens)} tokens`,
    tokens > 1 && `${number((1000 * (tokens - 1)) / Math.max(1, performance.now() - first))} a second`,
    `first after ${duration(first - began)}`,
    ending === "length" && "cut at the limit",
  ];
  return parts.filter(Boolean).join(" · ");
}

// Somebody who has scrolled up to read is left there.
function following(change) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 48;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

function setAnswering(controller) {
  answering = controller;
  log.ariaBusy = Boolean(controller); // a screen reader reads the answer once it is whole
  show(button, controller ? "Stop" : "Send");
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = box.value;
  if (answering) return answering.abort();
  if (!question.trim()) return;
  box.value = "";
  ask(question);
});
box.addEventListener("keydown", (event) => {
  if (event.key === "Escape") answering?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) box.form.requestSubmit();
});
byId("clear").addEventListener("click", clearChat);
