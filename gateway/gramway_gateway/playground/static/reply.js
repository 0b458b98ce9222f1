// One streamed reply to a chat request.

import { call, chunks } from "./api.js";
import { PATH } from "./chat.js";
import { duration, element } from "./dom.js";
import { object } from "./json.js";

const STREAMED = [
  ["stream", "true"],
  ["logprobs", "true"], // They say which tokens were forced.
  ["stream_options", '{"include_usage": true}'],
];

export const CUT_SHORT =
  "Cut short, because it reached “Max tokens” or filled the model's context.";

export class Reply {
  thinking = element("details", "thinking", element("summary", "", "Thinking"), element("p", ""));
  reasoning = "";
  headers;
  ending; // The choice that has the finish_reason, and with it the confidence.
  record = { choices: [], figures: {} }; // All that `replay` needs.
  #handlers;

  // It calls `onFirst` when the model begins to write, and `onChoice` for each part from then on.
  constructor(handlers) {
    this.#handlers = handlers;
    Object.assign(this.thinking, { hidden: true, open: true });
  }

  async read(fields, signal, result) {
    const began = performance.now();
    const response = await call(PATH, object([...fields, ...STREAMED]), signal);
    this.headers = response.headers;
    let usage;
    let firstMs; // Until the first token that wasn't forced. Forced ones don't wait for the model.
    for await (const chunk of chunks(response)) {
      usage = chunk.usage ?? usage;
      const [choice] = chunk.choices;
      if (!choice || choice.delta.role) continue; // The role comes while the request is queued.
      const isThinking = choice.delta.reasoning_content;
      const isChosen = choice.logprobs?.content.some(({ forced }) => !forced);
      if (isThinking || isChosen) firstMs ??= performance.now() - began;
      this.#take(choice);
      result.say(isThinking ? "Thinking…" : "Writing…");
    }
    this.record.figures = figures(usage, firstMs, performance.now() - began);
  }

  replay({ choices, figures }) {
    for (const choice of choices) this.#take(choice);
    this.record.figures = figures;
  }

  get wasCutShort() {
    return this.ending.finish_reason === "length";
  }

  #take(choice) {
    if (!this.record.choices.length) this.#handlers.onFirst();
    this.record.choices.push(choice);
    if (choice.finish_reason) this.ending = choice;
    const { reasoning_content: thought } = choice.delta;
    if (thought) {
      this.reasoning += thought;
      this.thinking.hidden = false;
      this.thinking.lastChild.append(thought);
    }
    this.#handlers.onChoice(choice);
  }
}

function figures(usage, firstMs, totalMs) {
  const { completion_tokens: tokens, prompt_tokens, prompt_tokens_details } = usage;
  const { forced_tokens, drafted_tokens, accepted_tokens } = usage.completion_tokens_details;
  return {
    "First token": firstMs ? duration(firstMs) : "–",
    Total: duration(totalMs),
    Tokens: tokens,
    Forced: `${Math.round((100 * forced_tokens) / (tokens || 1))}%`,
    "Tokens/s": Math.round((1000 * tokens) / totalMs),
    "Prompt tokens cached": `${prompt_tokens_details.cached_tokens} of ${prompt_tokens}`,
    ...(drafted_tokens && { "Speculated tokens kept": `${accepted_tokens} of ${drafted_tokens}` }),
  };
}
