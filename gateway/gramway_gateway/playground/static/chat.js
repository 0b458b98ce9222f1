// The parts of a chat request that the Generate and Tools tabs share.

import { find, stamp } from "./dom.js";
import { object, quote } from "./json.js";
import { sdkCall } from "./snippets.js";
import { remember } from "./store.js";

export const PATH = "v1/chat/completions";
// OpenAI's SDK takes these fields by name. It takes Gramway's own in `extra_body`.
const OPENAI_FIELDS =
  /^(model|messages|temperature|max_tokens|reasoning_effort|tools|tool_choice|parallel_tool_calls)$/;

// Puts the settings for sampling and thinking in `place`. Returns what gives their fields.
export function chatSettings(name, place) {
  place.prepend(stamp("settings"));
  const inputs = ["temperature", "max_tokens", "thinking"].map((each) => {
    const input = find(`[name=${each}]`, place);
    remember(`${name}.${each}`, input);
    return input;
  });
  const [temperature, maxTokens, thinking] = inputs;
  return () => [
    ["temperature", quote(temperature.valueAsNumber)],
    ["max_tokens", quote(maxTokens.valueAsNumber)],
    ...(thinking.value ? [["reasoning_effort", quote(thinking.value)]] : []),
  ];
}

// `files` are what Attachments.contents() gives.
export function userMessage(text, files) {
  const parts = files.map(({ isPdf, url, detail }) =>
    isPdf
      ? { type: "file", file: { file_data: url, detail } }
      : { type: "image_url", image_url: { url, detail } },
  );
  return { role: "user", content: parts.length ? [...parts, { type: "text", text }] : text };
}

export function chatSnippets(fields, printed) {
  const program = (all) => {
    const named = all.filter(([name]) => OPENAI_FIELDS.test(name));
    const extra = ["extra_body", object(all.filter((field) => !named.includes(field)))];
    const given = Object.entries(Object.fromEntries([["model", '""'], ...named, extra]));
    const method = "chat.completions.create";
    return sdkCall({
      module: "openai",
      client: "OpenAI",
      base: "v1",
      method,
      fields: given,
      printed,
    });
  };
  return { path: PATH, fields, program };
}
