// A labelled code editor, with a line below it that says what is wrong and leads to the place.

import { Code } from "./code.js";
import { button, element, say } from "./dom.js";
import { lineAt } from "./places.js";

let editors = 0;

export class Editor {
  #verdict = element("p", "verdict");

  constructor({ label, language, onChange }) {
    const box = element("div", "");
    this.#verdict.id = `verdict-${(editors += 1)}`;
    this.#verdict.role = "status";
    this.heading = element("div", "row", element("span", "label", label));
    this.element = element("div", "editor", this.heading, box, this.#verdict);
    this.code = new Code(box, {
      label,
      language,
      describedBy: this.#verdict.id,
      onChange: () => {
        this.report("");
        onChange?.();
      },
    });
  }

  get text() {
    return this.code.value;
  }

  load(text, language) {
    this.code.load(text, language);
    this.report("");
  }

  report(message, tone, range) {
    this.code.invalid = tone === "error";
    this.code.mark(range);
    say(this.#verdict, message, tone);
    if (!range) return;
    const link = button(`Go to line ${lineAt(this.text, range[0])}`, () =>
      this.code.focus(range[0]),
    );
    link.className = "link";
    this.#verdict.append(" ", link);
  }
}
