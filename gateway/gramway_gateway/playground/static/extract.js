// Have the model fill a schema from each row's text. The request is that of `gramway extract`, and
// so are the rules for which errors fail one row and which stop the run.

import { askPatiently } from "./api.js";
import { object, quote } from "./json.js";
import { modelField } from "./models.js";

const AT_ONCE = 3; // A browser has six connections to the gateway, and the page needs some.
const MAX_TOKENS = 1024;

const CAUSED_BY_ONE_ROW = [
  ...["context_length_exceeded", "request_too_large", "deadline_exceeded"],
  ...["constraint_violated", "constraint_too_slow", "worker_lost", "internal_error"],
];

// Calls `onAnswer(row, answer)`, where the answer is { content, confidence, alternatives } or
// { error }. While the key's limit or the queue is full, it calls `onWait(why)` and tries again.
export async function extractAll({ rows, textOf, schemaField, signal, onAnswer, onWait }) {
  const fields = [
    ...modelField(),
    schemaField,
    ["schema_in_prompt", "true"],
    ["confidence", "true"],
    ["temperature", "0"],
    ["max_tokens", `${MAX_TOKENS}`],
    ["service_tier", '"flex"'],
  ];
  const failure = new AbortController();
  const stop = AbortSignal.any([signal, failure.signal]);
  const waiting = [...rows];
  async function work() {
    while (waiting.length) {
      const row = waiting.shift();
      await onAnswer(row, await extract(textOf(row), fields, stop, onWait));
    }
  }
  // Wait for all of them even after an error, so that none reports once the run has ended.
  const lanes = Array.from({ length: AT_ONCE }, () => work().catch((why) => failure.abort(why)));
  await Promise.all(lanes);
  failure.signal.throwIfAborted();
}

async function extract(text, fields, signal, onWait) {
  if (!text.trim()) return { error: "There is no text to read." };
  const body = object([["messages", quote([{ role: "user", content: text }])], ...fields]);
  try {
    const [choice] = (await askPatiently("v1/chat/completions", body, signal, onWait)).choices;
    const { finish_reason, message, confidence, alternatives } = choice;
    if (finish_reason !== "length") return { content: message.content, confidence, alternatives };
    return { error: `The answer was cut short, at ${MAX_TOKENS} tokens or the context's end.` };
  } catch (error) {
    const isRowsFault = CAUSED_BY_ONE_ROW.includes(error.code) || /^messages/.test(error.param);
    if (!isRowsFault) throw error;
    return { error: error.message };
  }
}
