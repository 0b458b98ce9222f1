// The Table tab: the model reads each row of a CSV and fills a schema, as in `gramway extract`.

import { ConstraintEditor } from "./constraint.js";
import { CsvInput } from "./csv.js";
import { element } from "./dom.js";
import { Drafts } from "./drafts.js";
import { TABLES } from "./examples.js";
import { extractAll } from "./extract.js";
import { chosenModel } from "./models.js";
import { layOutRun, Sheet } from "./sheet.js";

export class Table {
  title = "Table";
  hint = "Press Run, and the model fills in the schema's fields for each row.";
  needs = "chat";

  #csv = new CsvInput();
  #schema = new ConstraintEditor({ label: "Schema", kind: "json_schema" });
  #lastRun; // As sheet.js describes it.

  constructor(root) {
    const drafts = new Drafts("table", {
      examples: TABLES,
      read: () => ({ csv: this.#csv.text, column: this.#csv.column, schema: this.#schema.text }),
      write: ({ csv, column, schema }) => {
        this.#csv.load(csv, column);
        this.#schema.load(schema, "json_schema");
      },
      title: ({ csv }) => csv.trim().split("\n", 1)[0],
    });
    const form = element("form", "card", drafts.element, this.#csv.element, this.#schema.element);
    form.ariaLabel = "Request";
    root.append(form);
    drafts.start(form);
    this.attachments = this.#csv; // It takes the dropped files, and the blame for a bad CSV.
  }

  refresh() {
    this.#csv.reread();
    this.#schema.recheck();
  }

  blame(error) {
    return this.#schema.blame(error);
  }

  async run(signal, result) {
    const { columns, column, rows } = await this.#csv.read(signal);
    const run = { model: chosenModel(), schema: this.#schema.text, columns, column };
    const schemaField = this.#schema.field();
    const kept = this.#answersFor(run);
    run.rows = rows.map((cells) => ({ cells, answer: kept.get(cells[column]) }));
    await layOutRun(run, signal);
    const sheet = new Sheet(run);
    // The last table stays until this one has something to show, since the schema may be refused.
    const show = () => {
      if (!sheet.element.isConnected) result.show(sheet.element);
      result.keep((this.#lastRun = run));
    };
    await extractAll({
      rows: run.rows.filter(({ answer }) => !answer),
      textOf: ({ cells }) => cells[column],
      schemaField,
      signal,
      onWait: (why) => result.say(`${sheet.progress()} Waiting. ${why}`),
      async onAnswer(row, answer) {
        await sheet.fill(row, answer, signal);
        show();
        result.say(sheet.progress());
      },
    });
    show();
    return sheet.verdict();
  }

  restore(run, result) {
    const sheet = new Sheet(run);
    result.show(sheet.element);
    this.#lastRun = run;
    return sheet.verdict();
  }

  // By the text that was read, the last run's answers that still hold. Failed rows are tried again.
  #answersFor({ model, schema }) {
    const last = this.#lastRun;
    if (last?.model !== model || last.schema !== schema) return new Map();
    const good = last.rows.filter(({ answer }) => answer?.content);
    return new Map(good.map(({ cells, answer }) => [cells[last.column], answer]));
  }
}
