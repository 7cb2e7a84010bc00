// Calls to the scheduler. The key goes only in a header, and is kept only by this tab.

const STORED_AS = `din-key:${location.pathname}`;
const TIMEOUT_MS = 15000;

export class Refusal extends Error {
  constructor(status, error) {
    super(error?.message ?? `the server answered ${status}`);
    this.status = status;
    this.code = error?.code;
  }
}

export let key = withStorage((storage) => storage.getItem(STORED_AS)) ?? "";

export function setKey(given) {
  key = given;
  withStorage((storage) => (key ? storage.setItem(STORED_AS, key) : storage.removeItem(STORED_AS)));
}

export async function get(path) {
  return (await call(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
}

export async function* stream(path, body, signal) {
  const reply = await call(path, { method: "POST", body: JSON.stringify(body), signal });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim())) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Refusal(500, event.error);
      yield event;
    }
  }
  throw new Error("the answer broke off");
}

async function call(path, options) {
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const reply = await fetch(path, { ...options, headers, cache: "no-store", redirect: "error" });
  if (!reply.ok) throw new Refusal(reply.status, (await reply.json().catch(() => null))?.error);
  return reply;
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // the browser forbids it, so a reload asks again
  }
}
