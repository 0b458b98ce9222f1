// A constraint's editor. It has the gateway check the constraint whenever the user pauses.

import { askPatiently, reason } from "./api.js";
import { lines } from "./dom.js";
import { Editor } from "./editor.js";
import { isJson, object, places, quote } from "./json.js";
import { modelField } from "./models.js";
import { locate } from "./places.js";

const PAUSE = 350; // Milliseconds after the last key.

// By its field in a request, each kind's language in the editor, and how its text becomes JSON.
export const KINDS = {
  json_schema: {
    language: "json",
    // A schema that isn't JSON goes as a string, so that the gateway says what is wrong with it.
    json: (text) => (isJson(text) && text.trim() !== "null" ? text.trim() : quote(text)),
  },
  // An empty grammar would mean no constraint at all.
  grammar: { language: "grammar", json: (text) => quote(text || " ") },
  // A pasted line brings its line break, which the answer would then need too.
  regex: { language: "regex", json: (text) => quote(text.replace(/\n+$/, "")) },
  choice: { language: "text", json: (text) => `[${lines(text).map(quote).join(", ")}]` },
};

export class ConstraintEditor {
  #editor;
  #sample;
  #timer;
  #checking;

  // `sample`, if there is one, is a Sample to try at each check.
  constructor({ label, kind, sample }) {
    const { language } = KINDS[kind];
    this.kind = kind;
    this.#sample = sample;
    this.#editor = new Editor({ label, language, onChange: () => this.recheck() });
    this.element = this.#editor.element;
    this.heading = this.#editor.heading;
  }

  get text() {
    return this.#editor.text;
  }

  load(text, kind) {
    this.kind = kind;
    this.#editor.load(text, KINDS[kind].language);
    this.recheck();
  }

  // The constraint's name and JSON in a request.
  field() {
    return [this.kind, KINDS[this.kind].json(this.text)];
  }

  recheck() {
    clearTimeout(this.#timer);
    this.#checking?.abort();
    this.#sample?.show();
    this.#timer = setTimeout(() => this.#check(), PAUSE);
  }

  // If the error is about this constraint, marks its place and gives its message.
  blame(error) {
    if (error.param !== this.kind) return undefined;
    const hasNoChoices = this.kind === "choice" && !this.text.trim();
    const message = hasNoChoices ? "Give at least one choice, one on each line." : error.message;
    this.#editor.report(message, "error", locate(this.text, message));
    return message;
  }

  async #check() {
    if (!modelField().length || !this.element.checkVisibility()) return;
    const { signal } = (this.#checking = new AbortController());
    const samples = ["samples", quote(this.#sample?.sent(this.kind) ?? [])];
    try {
      const body = object([...modelField(), this.field(), samples]);
      const reply = await askPatiently("v1/constraints/check", body, signal);
      this.#report(reply);
      this.#sample?.show(reply, this.kind);
    } catch (error) {
      if (signal.aborted || this.blame(error)) return;
      this.#editor.report(`Not checked. ${reason(error)}`);
    }
  }

  #report({ unknown, checked_at_end }) {
    const caveats = [
      ["Unknown keywords, which are ignored", unknown],
      ["Not enforced while the model writes, but checked at the end", checked_at_end],
    ].flatMap(([what, pointers]) => (pointers.length ? `${what}: ${pointers.join(", ")}.` : []));
    if (this.kind === "choice" && lines(this.text).length === 1)
      caveats.push("There is only one choice. Put each one on a line of its own.");
    if (!caveats.length)
      return this.#editor.report("✓ Every finished answer will fit this.", "good");
    const range = places(this.text).get(unknown[0] ?? checked_at_end[0]);
    this.#editor.report(caveats.join(" "), "", range);
  }
}
