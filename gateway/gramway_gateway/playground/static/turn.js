// One of the model's turns on the Tools tab: its words, its calls, and a field for each result.

import { confidenceList } from "./confidence.js";
import { element } from "./dom.js";

export class Turn {
  #words = element("p", "words");
  #calls = []; // Each has the call's `id` and `name`, and the elements that show it.
  element = element("form", "turn", this.#words);

  get hasCalls() {
    return this.#calls.length > 0;
  }

  // Takes a stream's delta.
  add({ content, tool_calls = [] }) {
    if (content) this.#words.append(content);
    for (const part of tool_calls) {
      const call = (this.#calls[part.index] ??= this.#newCall(part));
      call.input.append(part.function.arguments);
      if (part.confidence) call.box.append(confidenceList(call.input.textContent, part));
    }
  }

  // The turn as a message, for the next request.
  message(reasoning) {
    return {
      role: "assistant",
      content: this.#words.textContent,
      reasoning_content: reasoning || undefined,
      tool_calls: this.#calls.map(({ id, name, input }) => ({
        id,
        type: "function",
        function: { name, arguments: input.textContent },
      })),
    };
  }

  // `send` gets a message for each result.
  askForResults(send) {
    const fields = this.#calls.map(({ name, box }) => {
      const field = Object.assign(element("textarea", ""), { rows: 2, required: true });
      field.placeholder = "What your function would return, as text or JSON";
      box.append(element("label", "", `Result of ${name}`, field));
      return field;
    });
    const submit = element("button", "primary", `Send the result${fields.length > 1 ? "s" : ""}`);
    submit.onclick = (event) => event.detail < 2 || event.preventDefault(); // A double click.
    this.element.append(submit);
    this.element.onsubmit = (event) => {
      event.preventDefault();
      send(
        this.#calls.map(({ id }, at) => ({
          role: "tool",
          tool_call_id: id,
          content: fields[at].value,
        })),
      );
    };
  }

  #newCall({ id, function: { name } }) {
    const input = element("pre", "");
    const title = element("h3", "", "Call to ", element("code", "", name));
    const box = element("div", "call", title, input);
    this.element.append(box);
    return { id, name, input, box };
  }
}
