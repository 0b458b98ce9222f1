// The Table tab: the model reads each row of a CSV and fills a schema, as in `gramway extract`.

import { ConstraintEditor } from "./constraint.js";
import { CsvInput } from "./csv.js";
import { element } from "./dom.js";
import { Drafts } from "./drafts.js";
import { extractAll } from "./extract.js";
import { chosenModel } from "./models.js";
import { answerOf, Sheet } from "./sheet.js";
import { load, save } from "./store.js";

const EXAMPLES = {
  Orders: {
    csv: `id,message
1,"Hello, this is Maria Lopez. Please send 12 chairs to our office in Madrid."
2,Tom Becker ordered 3 lamps for delivery to Hamburg.
3,"Kenji Mori here. Make it 5 desks instead of 8, still to Osaka."
4,"Two dozen towels for Anna Berg, who has moved from Oslo to Bergen."
`,
    column: "",
    schema: `{
  "type": "object",
  "properties": {
    "customer": {"type": "string", "description": "The person's full name"},
    "product": {"enum": ["chairs", "desks", "lamps", "towels"]},
    "quantity": {"type": "integer", "description": "How many were ordered"},
    "city": {"type": "string", "description": "The city to deliver to"}
  },
  "required": ["customer", "product", "quantity", "city"]
}`,
  },
};

// The shape of a run in storage. `column` is the index of the one that the model read.
// A row's `answer` is the JSON of what extract.js gave for it, or "" while it has none.
const NO_RUN = {
  model: "",
  schema: "",
  columns: [""],
  column: -1,
  rows: [{ cells: [""], answer: "" }],
};

export class Table {
  title = "Table";
  hint = "Run it to have the model fill in the schema's fields for each row.";
  needs = "chat";

  #csv = new CsvInput();
  #schema = new ConstraintEditor({ label: "Schema", kind: "json_schema" });
  #lastRun = load("table.run", NO_RUN);
  #isRestored = this.#lastRun.column < 0; // Whether the last visit's table has been dealt with.
  #startRun;

  constructor(root, startRun) {
    const drafts = new Drafts("table", {
      examples: EXAMPLES,
      read: () => ({ csv: this.#csv.text, column: this.#csv.column, schema: this.#schema.text }),
      write: ({ csv, column, schema }) => {
        this.#csv.load(csv, column);
        this.#schema.text = schema;
      },
      title: ({ csv }) => csv.trim().split("\n", 1)[0],
    });
    const form = element("form", "card", drafts.element, this.#csv.element, this.#schema.element);
    form.ariaLabel = "Request";
    root.append(form);
    drafts.start(form);
    this.attachments = this.#csv; // It takes the dropped files, and the blame for a bad CSV.
    this.#startRun = startRun;
  }

  refresh() {
    this.#csv.reread();
    this.#schema.recheck();
    if (!this.#isRestored) this.#startRun((signal, result) => this.#restore(signal, result));
  }

  blame(error) {
    return this.#isRestored && this.#schema.blame(error);
  }

  async run(signal, result) {
    this.#isRestored = true;
    const { columns, column, rows } = await this.#csv.read(signal);
    const run = { model: chosenModel(), schema: this.#schema.text, columns, column };
    const schemaField = this.#schema.field();
    const kept = this.#answersFor(run);
    run.rows = rows.map((cells) => ({ cells, answer: kept.get(cells[column]) ?? "" }));
    const sheet = await Sheet.of(run, signal);
    // The last table stays until this one has something to show, since the schema may be refused.
    const show = () => {
      if (!sheet.element.isConnected) result.show(sheet.element);
      save("table.run", (this.#lastRun = run));
    };
    await extractAll({
      rows: run.rows.filter(({ answer }) => !answer),
      textOf: ({ cells }) => cells[column],
      schemaField,
      signal,
      onWait: (why) => result.say(`${sheet.progress()} Waiting. ${why}`),
      async onAnswer(row, answer) {
        row.answer = JSON.stringify(answer);
        show();
        await sheet.redraw(row);
        result.say(sheet.progress());
      },
    });
    show();
    return sheet.verdict();
  }

  // By the text that was read, the last run's answers that still hold. Failed rows are tried again.
  #answersFor({ model, schema }) {
    const last = this.#lastRun;
    if (last.model !== model || last.schema !== schema) return new Map();
    const good = last.rows.filter(({ answer }) => answerOf(answer).content);
    return new Map(good.map(({ cells, answer }) => [cells[last.column], answer]));
  }

  async #restore(signal, result) {
    const sheet = await Sheet.of(this.#lastRun, signal);
    this.#isRestored = true;
    result.show(sheet.element);
    return [`From your last run. ${sheet.verdict()[0]}`];
  }
}
