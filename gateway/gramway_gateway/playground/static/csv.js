// The Table tab's input: a CSV that is typed, pasted, dropped or picked, and the column to read.
// The gateway parses it, with the reader of `gramway extract`.

import { askPatiently, reason } from "./api.js";
import { button, changed, element } from "./dom.js";
import { Editor } from "./editor.js";

const PAUSE = 350; // Milliseconds after the last key.
const [MAX_ROWS, MAX_BYTES] = [100, 250_000]; // playground/table.py enforces them.

export class CsvInput {
  column = ""; // The name that the user chose. With none, the column with the most text is read.

  #editor = new Editor({ label: "CSV", language: "text", onChange: () => this.#edited() });
  #undo = button("Undo", () => {
    this.#editor.code.undo();
    this.#editor.code.focus();
  });
  #columns = element("select", "");
  #timer;
  #reading;

  constructor() {
    const picker = Object.assign(element("input", ""), { type: "file", hidden: true });
    picker.accept = ".csv,.tsv,.txt,text/csv";
    picker.oninput = (event) => {
      event.stopPropagation(); // Nothing is edited until the file has been read.
      this.add([...picker.files]);
      picker.value = ""; // Or picking the same file again would do nothing.
    };
    const pick = button("Open a file…", () => picker.click());
    this.#editor.heading.append(element("div", "row", this.#undo, picker, pick));
    this.#columns.oninput = () => (this.column = this.#columns.value);
    const hint = element(
      "p",
      "hint",
      `Paste or drop up to ${MAX_ROWS} rows. The first line names the columns. For more rows, use `,
      element("code", "", "gramway extract"),
      ".",
    );
    const choice = element("label", "inline", "Column to read", this.#columns);
    this.element = element("div", "csv", this.#editor.element, hint, choice);
  }

  get text() {
    return this.#editor.text;
  }

  load(text, column) {
    this.#editor.load(text, "text");
    this.column = column;
    this.#edited();
  }

  // Updates the list of columns, and the line that says what was found.
  reread() {
    const signal = this.#restart();
    const read = () => this.read(signal).catch((error) => signal.aborted || this.#explain(error));
    this.#timer = setTimeout(() => this.element.checkVisibility() && read(), PAUSE);
  }

  // Gives the names of the `columns`, the index of the `column` to read, and the `rows`.
  async read(signal) {
    return this.#show(await parse(new Blob([this.text]), signal));
  }

  // Takes the files that were dropped or picked. Undo brings the old text back.
  async add([file, ...others]) {
    if (!file) return;
    const signal = this.#restart();
    try {
      const table = await parse(file, signal);
      if (others.length) table.notes.push(`Only “${file.name}” was opened.`);
      const before = this.text;
      this.#editor.code.value = table.text;
      if (this.text !== before) this.#undo.hidden = false;
      this.#show(table);
      changed(this.element);
    } catch (error) {
      if (signal.aborted) return;
      this.#editor.report(`“${file.name}” was not opened. ${reason(error)}`, "error");
    }
  }

  // Marks an error that is about the CSV, and returns its message.
  blame({ param, message }) {
    if (param !== "csv") return undefined;
    const [, line] = message.match(/, line (\d+):/) ?? [];
    const range = line && [1, Infinity].map((column) => this.#editor.code.offset(line, column));
    this.#editor.report(message, "error", range);
    return message;
  }

  #edited() {
    this.#undo.hidden = true;
    this.reread();
  }

  #explain(error) {
    if (!this.blame(error)) this.#editor.report(`Not read. ${reason(error)}`);
  }

  #restart() {
    clearTimeout(this.#timer);
    this.#reading?.abort();
    return (this.#reading = new AbortController()).signal;
  }

  #show({ columns, rows, notes }) {
    const lengths = columns.map((_, at) => rows.reduce((sum, row) => sum + row[at].length, 0));
    const chosen = columns.indexOf(this.column);
    const column = chosen < 0 ? lengths.indexOf(Math.max(...lengths)) : chosen;
    this.#columns.replaceChildren(...columns.map((name) => new Option(name, name)));
    this.#columns.selectedIndex = column;
    const size = `${count(rows.length, "row")} and ${count(columns.length, "column")}.`;
    this.#editor.report([size, ...notes].join(" "));
    return { columns, column, rows };
  }
}

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

// One byte too many is enough for the gateway to refuse a large file.
const parse = (blob, signal) =>
  askPatiently("playground/table/read", blob.slice(0, MAX_BYTES + 1), signal);
