// One of the model's turns on the Tools tab: its words, its calls, and a field for each result.

import { confidenceList } from "./confidence.js";
import { element } from "./dom.js";
import { Reply } from "./reply.js";

export class Turn {
  #words = element("p", "words");
  #calls = []; // Each has the call's `id` and `name`, and the elements that show it.
  #results = []; // A field for each call's result, once the turn has ended.

  // `onFirst` is called when the model begins to write.
  constructor(onFirst) {
    this.reply = new Reply({ onFirst, onChoice: ({ delta }) => this.#add(delta) });
    this.element = element("form", "turn", this.reply.thinking, this.#words);
  }

  get hasCalls() {
    return this.#calls.length > 0;
  }

  // The turn and its results, for the next request.
  messages() {
    const calls = this.#calls.map(({ id, name, input }) => ({
      id,
      type: "function",
      function: { name, arguments: input.textContent },
    }));
    const turn = {
      role: "assistant",
      content: this.#words.textContent,
      reasoning_content: this.reply.reasoning || undefined,
      tool_calls: calls,
    };
    const result = ({ id }, at) => ({
      role: "tool",
      tool_call_id: id,
      content: this.#results[at].value,
    });
    return [turn, ...calls.map(result)];
  }

  record() {
    return { reply: this.reply.record, results: this.#results.map(({ value }) => value) };
  }

  // `typed` has the results of an earlier visit, if there are any.
  askForResults(typed, onSend) {
    this.#results = this.#calls.map(({ name, box }, at) => {
      const field = Object.assign(element("textarea", ""), { rows: 2, required: true });
      field.placeholder = "What your function would return, as text or JSON";
      field.value = typed[at] ?? "";
      box.append(element("label", "", `Result of ${name}`, field));
      return field;
    });
    const label = `Send the result${this.#calls.length > 1 ? "s" : ""}`;
    this.element.append(element("button", "primary", label));
    this.element.onsubmit = (event) => {
      event.preventDefault();
      onSend();
    };
  }

  #add({ content, tool_calls = [] }) {
    if (content) this.#words.append(content);
    for (const part of tool_calls) {
      const call = (this.#calls[part.index] ??= this.#newCall(part));
      call.input.append(part.function.arguments);
      if (part.confidence) call.box.append(confidenceList(call.input.textContent, part));
    }
  }

  #newCall({ id, function: { name } }) {
    const input = element("pre", "");
    const title = element("h3", "", "Call to ", element("code", "", name));
    const box = element("div", "call", title, input);
    this.element.append(box);
    return { id, name, input, box };
  }
}
