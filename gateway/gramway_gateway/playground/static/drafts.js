// The "Start from" list: the examples, and the user's drafts. Nothing overwrites a draft but an edit
// of it. Editing an example makes a new draft, and so does editing one that another browser tab has
// changed.

import { button, changed, element, say } from "./dom.js";
import { load, parsed, save, shaped, shared } from "./store.js";

const LONG = /^(.{40}).+/su;
const UNSAVED = "This draft can't be saved: the browser's storage is full or turned off.";

export class Drafts {
  #name;
  #form;
  #drafts = new Map(); // By name in storage: { number, work }.
  #unsaved = new Set(); // The names of those that storage had no room for.
  #current; // A draft's name or an example's label.
  #shown; // The JSON of the work in the form.
  #stored; // The current draft's text in storage, as this tab last saw it.
  #select = element("select", "");
  #delete = button("Delete", () => this.#remove());
  #status = element("p", "hint");

  // `examples` maps labels to works, which are plain JSON. `shape` is a work with default values.
  // `read()` gives the form's work, `write(work)` shows one, and `title(work)` is text to list it by.
  constructor(name, { examples, shape = Object.values(examples)[0], read, write, title }) {
    Object.assign(this, { examples, shape, read, write, title });
    this.#name = name;
    this.#status.role = "status";
    this.#delete.ariaLabel = "Delete this draft";
    const label = element("label", "inline", "Start from", this.#select);
    this.element = element("div", "drafts", label, this.#delete, this.#status);
  }

  start(form) {
    this.#form = form;
    this.#select.oninput = (event) => {
      event.stopPropagation(); // The form doesn't hold the chosen work yet.
      this.open(this.#select.value);
    };
    form.addEventListener("input", () => this.#keep());
    addEventListener("storage", () => this.#list());
    this.open(load(`${this.#name}.open`, ""));
  }

  get isExample() {
    return Object.hasOwn(this.examples, this.#current);
  }

  // `name` is a draft's or an example's. Any other opens the first example.
  open(name) {
    this.#readStorage();
    const known = this.#drafts.has(name) || Object.hasOwn(this.examples, name);
    this.#choose(known ? name : Object.keys(this.examples)[0]);
    this.#stored = shared.get(this.#current);
    const work = this.#drafts.get(this.#current)?.work ?? this.examples[this.#current];
    this.write(shaped(work, this.shape));
    this.#shown = JSON.stringify(this.read());
    this.#list();
    this.#report();
    changed(this.#form);
  }

  #choose(name) {
    this.#current = name;
    save(`${this.#name}.open`, name);
  }

  #keep() {
    const work = this.read();
    if (JSON.stringify(work) === this.#shown) return;
    this.#shown = JSON.stringify(work);
    const editedElsewhere = shared.get(this.#current) !== this.#stored;
    let number = this.#drafts.get(this.#current)?.number;
    if (number === undefined || editedElsewhere) {
      this.#readStorage();
      number = 1 + Math.max(0, ...[...this.#drafts.values()].map((draft) => draft.number));
      this.#choose(`${this.#name}.draft.${Math.random().toString(36).slice(2)}`);
    }
    this.#store(this.#current, { number, work });
    this.#stored = shared.get(this.#current);
    this.#list();
    this.#report();
  }

  #store(name, draft) {
    this.#drafts.set(name, draft);
    if (shared.set(name, JSON.stringify(draft))) this.#unsaved.delete(name);
    else this.#unsaved.add(name);
  }

  #remove() {
    const [name, draft] = [this.#current, this.#drafts.get(this.#current)];
    this.#unsaved.delete(name);
    shared.set(name, null);
    this.open("");
    const undo = button("Undo", () => {
      this.#store(name, draft);
      this.open(name);
      this.#select.focus();
    });
    undo.className = "link";
    this.#status.append(`Draft ${draft.number} is deleted. `, undo);
    undo.focus();
  }

  #report() {
    if (this.#unsaved.has(this.#current)) say(this.#status, UNSAVED, "error");
    else say(this.#status, "");
  }

  // `kept` names a draft to hold on to even if another tab has deleted it.
  #readStorage(kept) {
    for (const name of this.#drafts.keys()) {
      if (!this.#unsaved.has(name) && name !== kept) this.#drafts.delete(name);
    }
    for (const name of shared.names(`${this.#name}.draft.`)) {
      const draft = parsed(shared.get(name), { number: 0, work: this.shape });
      if (draft.number > 0 && !this.#unsaved.has(name)) this.#drafts.set(name, draft);
    }
  }

  #list() {
    this.#readStorage(this.#current);
    const newestFirst = [...this.#drafts].sort(([, a], [, b]) => b.number - a.number);
    const drafts = newestFirst.map(([name, { number, work }]) => {
      const words = this.title(work).trim().replace(LONG, "$1…");
      return new Option(`Draft ${number}${words && `: ${words}`}`, name);
    });
    const examples = Object.keys(this.examples).map((label) => new Option(label, label));
    const groups = [
      group("Your drafts, kept in this browser", drafts),
      group("Examples", examples),
    ];
    this.#select.replaceChildren(...groups.filter((each) => each.children.length));
    this.#select.value = this.#current;
    this.#delete.hidden = this.isExample;
  }
}

const group = (label, options) => Object.assign(element("optgroup", "", ...options), { label });
