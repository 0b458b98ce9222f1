// What the Generate and Tools tabs share: the parts of a chat request, and reading its reply.

import { call, chunks } from "./api.js";
import { duration, element, find, stamp } from "./dom.js";
import { object, quote } from "./json.js";
import { sdkCall } from "./snippets.js";
import { remember } from "./store.js";

const PATH = "v1/chat/completions";
const STREAMED = [
  ["stream", "true"],
  ["logprobs", "true"], // They say which tokens were forced.
  ["stream_options", '{"include_usage": true}'],
];
// OpenAI's SDK takes these fields by name. It takes Gramway's own in `extra_body`.
const OPENAI_FIELDS =
  /^(model|messages|temperature|max_tokens|reasoning_effort|tools|tool_choice|parallel_tool_calls)$/;

export const CUT_SHORT =
  "Cut short, because it reached “Max tokens” or filled the model's context.";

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

// One streamed reply.
export class Reply {
  thinking = element("details", "thinking", element("summary", "", "Thinking"), element("p", ""));
  reasoning = "";
  headers;
  ending; // The choice that has the finish_reason, and with it the confidence.
  usage;
  #began;
  #hasBegun = false;
  #firstChosen; // When the first token came that wasn't forced. Forced ones don't wait for the model.

  constructor() {
    Object.assign(this.thinking, { hidden: true, open: true });
  }

  // Calls `onFirst` when the model begins to write, and `onChoice` for each part from then on.
  async read(fields, { signal, result, onFirst, onChoice }) {
    this.#began = performance.now();
    const response = await call(PATH, object([...fields, ...STREAMED]), signal);
    this.headers = response.headers;
    for await (const chunk of chunks(response)) {
      this.usage = chunk.usage ?? this.usage;
      const [choice] = chunk.choices;
      if (!choice || choice.delta.role) continue; // The role comes while the request is queued.
      if (!this.#hasBegun) onFirst();
      this.#hasBegun = true;
      const isChosen = choice.logprobs?.content.some(({ forced }) => !forced);
      if (isChosen || choice.delta.reasoning_content) this.#firstChosen ??= performance.now();
      this.#think(choice.delta.reasoning_content);
      if (choice.finish_reason) this.ending = choice;
      onChoice(choice);
      result.say(choice.delta.reasoning_content ? "Thinking…" : "Writing…");
    }
  }

  get wasCutShort() {
    return this.ending.finish_reason === "length";
  }

  figures() {
    const spent = performance.now() - this.#began;
    const { completion_tokens: tokens, completion_tokens_details: details } = this.usage;
    return {
      "First token": this.#firstChosen ? duration(this.#firstChosen - this.#began) : "–",
      Total: duration(spent),
      Tokens: tokens,
      Forced: `${Math.round((100 * details.forced_tokens) / (tokens || 1))}%`,
      "Tokens/s": Math.round((1000 * tokens) / spent),
    };
  }

  #think(text) {
    if (!text) return;
    this.reasoning += text;
    this.thinking.hidden = false;
    this.thinking.lastChild.append(text);
  }
}
