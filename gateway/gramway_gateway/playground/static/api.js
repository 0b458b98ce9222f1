// Call the gateway that served the page. Paths are relative, so that a proxy may add a prefix.

import { find } from "./dom.js";

export class Refusal extends Error {
  constructor({ message, code = "", param = "" }) {
    super(message);
    Object.assign(this, { code, param: param ?? "" });
  }
}

export const key = () => find("#key").value.trim();

const BUSY = ["rate_limit_exceeded", "queue_full"];
const RETRY_PAUSE = 1000;

function unreachable() {
  const message = "The gateway can't be reached. Is it still running?";
  throw new Refusal({ message, code: "unreachable" });
}

// `body` is JSON text or a Blob, or nothing for a GET. Gives a Response, or throws a Refusal.
export async function call(path, body, signal) {
  if (/[^!-~]/.test(key())) {
    throw new Refusal({ message: "No header can hold this key.", code: "invalid_api_key" });
  }
  const headers = { "content-type": "application/json" };
  if (key()) headers.authorization = `Bearer ${key()}`;
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, { method, headers, body, signal }).catch(unreachable);
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => ({}));
  throw new Refusal(said.error ?? { message: `The gateway answered ${reply.status}.` });
}

// Like `call`, but gives the reply's JSON.
export const ask = async (path, body, signal) =>
  (await call(path, body, signal)).json().catch(unreachable);

// Like `ask`, but while the key's limit or the queue is full, it calls `onWait(why)` and tries again.
export async function askPatiently(path, body, signal, onWait) {
  for (;;) {
    try {
      return await ask(path, body, signal);
    } catch (error) {
      if (!BUSY.includes(error.code)) throw error;
      onWait?.(error.message.replace(/ Try again\.$/, ""));
    }
    await new Promise((resolve) => {
      setTimeout(resolve, RETRY_PAUSE);
      signal?.addEventListener("abort", resolve);
    });
  }
}

// What to tell the user about an error.
export function reason(error) {
  if (!(error instanceof Refusal)) {
    reportError(error); // It then shows in the browser's console.
    return `The page failed: ${error.message}`;
  }
  if (error.code !== "invalid_api_key") return error.message;
  if (key()) return "The gateway doesn't know this API key.";
  return "This gateway needs an API key. Enter it at the top of the page.";
}

// A chat stream's chunks. It throws unless the stream comes to its end.
export async function* chunks(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read().catch(unreachable)).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice(6));
      if (chunk.error) throw new Refusal(chunk.error);
      yield chunk;
    }
  }
  throw new Refusal({ message: "The connection closed before the answer was finished." });
}
