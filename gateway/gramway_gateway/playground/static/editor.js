// The constraint's editor: check the text as it is typed, and mark the place that an error names.

import { call, reason } from "./api.js";
import { element, find, say } from "./dom.js";
import { isJson, places } from "./json.js";

const PAUSE = 700; // Milliseconds after the last key. A check counts against an API key's limits.

export class Editor {
  #input = find("#constraint");
  #copy = find(".editor pre");
  #verdict = find("#verdict");
  #timer;
  #checking;
  #checked; // A promise, once the check of this text has begun.

  // `request` gives the body of a check, or nothing while there is no model to check against.
  constructor(request) {
    this.request = request;
    this.#input.addEventListener("input", () => this.recheck());
  }

  get text() {
    return this.#input.value;
  }

  set text(text) {
    this.#input.value = text;
    this.recheck();
  }

  recheck() {
    clearTimeout(this.#timer);
    this.#checking?.abort();
    this.#show("", "");
    this.#checked = undefined;
    this.#timer = setTimeout(() => this.settle(), PAUSE);
  }

  // Checks now what is still to be checked.
  settle() {
    return (this.#checked ??= this.#check());
  }

  // Returns whether the error was this text's.
  blame(error) {
    const own = ["json_schema", "grammar", "regex"].includes(error.param);
    if (own) this.#show(error.message, "error", locate(this.text, error.message));
    return own;
  }

  async #check() {
    const body = this.request();
    if (!body) return;
    const { signal } = (this.#checking = new AbortController());
    try {
      const reply = await (await call("v1/constraints/check", body, signal)).json();
      const caveats = [
        ["Unknown, and so ignored", reply.unknown],
        ["Checked at the end, not in the mask", reply.checked_at_end],
      ].flatMap(([what, pointers]) => (pointers.length ? `${what}: ${pointers.join(", ")}` : []));
      if (caveats.length)
        this.#show(caveats.join(". "), "", places(this.text).get(reply.unknown[0]));
      else this.#show("✓ Wholly enforced in the mask", "good");
    } catch (error) {
      if (!signal.aborted && !this.blame(error)) this.#show(`Not checked. ${reason(error)}`, "");
    }
  }

  #show(message, tone, range) {
    const text = `${this.text} `; // So that a last, empty line has a height, and an end a mark.
    const [start, end] = range ?? [0, 0];
    const mark = element("mark", "", text.slice(start, end));
    this.#copy.replaceChildren(text.slice(0, start), range ? mark : "", text.slice(end));
    this.#input.setAttribute("aria-invalid", tone === "error");
    say(this.#verdict, message, tone);
    if (range) this.#verdict.append(" ", this.#link(text.slice(0, start), mark));
    if (range && document.activeElement !== this.#input) mark.scrollIntoView({ block: "nearest" });
  }

  #link(before, mark) {
    const button = element("button", "link", `Go to line ${before.split("\n").length}`);
    button.type = "button";
    button.onclick = () => {
      this.#input.focus();
      this.#input.setSelectionRange(before.length, before.length);
      mark.scrollIntoView({ block: "nearest" });
    };
    return button;
  }
}

// A message names a line and column, or a JSON pointer.
function locate(text, message) {
  const [, line, column] = message.match(/at line (\d+), column (\d+)/i) ?? [];
  if (line) {
    const lines = text.split("\n");
    const earlier = [...(lines[line - 1] ?? "")].slice(0, column - 1).join("");
    return word(text, [...lines.slice(0, line - 1), earlier].join("\n").length);
  }
  if (!isJson(text)) return undefined;
  const named = [...places(text)].filter(([pointer]) => message.includes(` ${pointer}`));
  return named.sort(([a], [b]) => b.length - a.length)[0]?.[1];
}

const word = (text, at) => [at, at + (text.slice(at).match(/^(?:[\w-]+|[^])/u)?.[0].length ?? 1)];
