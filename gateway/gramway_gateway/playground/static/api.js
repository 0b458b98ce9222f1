// Call the gateway that served the page. Paths are relative, so that a proxy may add a prefix.

import { find } from "./dom.js";

export class Refusal extends Error {
  constructor({ message, code = "", param = "" }) {
    super(message);
    Object.assign(this, { code, param: param ?? "" });
  }
}

export const key = () => find("#key").value.trim();

const UNREACHABLE = "The gateway can't be reached. Is it still running?";

// `body` is JSON text, or nothing for a GET.
export async function call(path, body, signal) {
  if (/[^!-~]/.test(key())) {
    throw new Refusal({ message: "No header can hold this key.", code: "invalid_api_key" });
  }
  const headers = { "content-type": "application/json" };
  if (key()) headers.authorization = `Bearer ${key()}`;
  const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => ({}));
  throw new Refusal(said.error ?? { message: `The gateway answered ${reply.status}.` });
}

// What to tell the user about an error.
export function reason(error) {
  if (!(error instanceof Refusal)) return UNREACHABLE;
  if (error.code !== "invalid_api_key") return error.message;
  if (key()) return "The gateway doesn't know this API key.";
  return "This gateway needs an API key. Enter it at the top of the page.";
}

// A chat stream's chunks. It throws unless the stream comes to its end.
export async function* chunks(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done;) {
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
