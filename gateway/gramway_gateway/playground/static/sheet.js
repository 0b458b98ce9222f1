// Show a run of the Table tab: the text that was read, then a column for each field of the schema.
// The gateway lays the answers out, so the cells and the CSV are those of `gramway extract`.

import { askPatiently, reason } from "./api.js";
import { confidenceList } from "./confidence.js";
import { count } from "./csv.js";
import { button, element, percent, say } from "./dom.js";

const NOT_DONE = { error: "Not done yet." };

// The last columns of a layout: confidence, review and error.
const SUMMARY_COLUMNS = 3;

// A run has its `model`, `schema`, the CSV's `columns`, the index of the `column` that is read, and
// its `rows`. A row has its `cells` and, once it is done, the `answer` that extract.js gave.
// This adds the run's `fields`, which are the columns that the schema adds, and each row's `layout`.
export async function layOutRun(run, signal) {
  const { columns, rows } = await layOut(run, run.rows, signal);
  run.fields = columns.slice(run.columns.length, -SUMMARY_COLUMNS);
  run.rows.forEach((row, at) => (row.layout = rows[at]));
}

export class Sheet {
  #run;
  #drawn = new Map(); // For each row of the run: its <tbody>, and its kind.
  #bar = element("progress", "");

  // `run` has been through layOutRun.
  constructor(run) {
    this.#run = run;
    const names = [run.columns[run.column], ...run.fields, "Confidence"];
    const head = element("tr", "", ...names.map((name) => element("th", "", name)));
    const table = element("table", "", element("thead", "", head));
    for (const row of run.rows) {
      this.#drawn.set(row, { body: table.appendChild(element("tbody", "")) });
      this.#draw(row);
    }
    const scroller = element("div", "scroller", table);
    const legend = element("p", "hint", "⚠ marks a doubtful value. Open a row for the details.");
    const top = element("div", "row", legend, ...this.#downloadButton());
    Object.assign(this.#bar, { max: run.rows.length, ariaLabel: "Rows done" });
    this.#updateBar();
    this.element = element("div", "sheet", top, this.#bar, scroller);
  }

  async fill(row, answer, signal) {
    const [layout] = (await layOut(this.#run, [{ ...row, answer }], signal)).rows;
    this.#draw(Object.assign(row, { answer, layout }));
    this.#updateBar();
  }

  progress() {
    return `${this.#drawn.size - this.#count("pending")} of ${count(this.#drawn.size, "row")} done.`;
  }

  // [message, tone]
  verdict() {
    const [sure, doubtful, failed, pending] = ["sure", "to-review", "failed", "pending"].map(
      (kind) => this.#count(kind),
    );
    const counts = `${sure} sure, ${doubtful} to review, ${failed} failed`;
    const rest = pending ? `, ${pending} not done. Run it again to go on.` : ".";
    return [`${count(this.#drawn.size, "row")}: ${counts}${rest}`, failed ? "error" : ""];
  }

  #count(kind) {
    return [...this.#drawn.values()].filter((each) => each.kind === kind).length;
  }

  #updateBar() {
    this.#bar.value = this.#drawn.size - this.#count("pending");
    this.#bar.hidden = !this.#count("pending");
  }

  #draw(row) {
    const [{ answer = NOT_DONE, layout }, drawn] = [row, this.#drawn.get(row)];
    const [{ cells, doubtful }, { fields }] = [layout, this.#run];
    const text = element("th", "", element("div", "", row.cells[this.#run.column]));
    text.scope = "row";
    const line = element("tr", "", text);
    drawn.body.replaceChildren(line);
    if (answer.error) {
      drawn.kind = answer === NOT_DONE ? "pending" : "failed";
      line.append(wide(fields.length + 1, answer === NOT_DONE ? "" : "✕ ", answer.error));
    } else {
      drawn.kind = doubtful.length ? "to-review" : "sure";
      const values = cells.slice(this.#run.columns.length);
      line.append(...fields.map((name, at) => cell(name, values[at], doubtful.includes(name))));
      this.#addDetails(line, answer, values.at(-SUMMARY_COLUMNS), doubtful.length > 0);
    }
    drawn.body.className = drawn.kind;
  }

  // A button in the row's last cell, which unfolds each value's confidence and alternatives.
  #addDetails(line, answer, leastConfidence, isDoubtful) {
    if (!leastConfidence) return line.append(cell("Confidence", "")); // The answer has no values.
    const list = confidenceList(answer.content, answer);
    const details = element("tr", "details", wide(this.#run.fields.length + 2, list));
    const toggle = button(percent(leastConfidence));
    toggle.ariaLabel = `Details of this row. Its lowest confidence is ${toggle.textContent}`;
    toggle.ariaExpanded = false;
    details.hidden = true;
    line.append(cell("Confidence", toggle));
    line.lastChild.classList.toggle("low", isDoubtful);
    line.after(details);
    // The button's click comes here too. A click that ends a selection is for copying.
    line.onclick = ({ target }) => {
      if (target !== toggle && !getSelection().isCollapsed) return;
      toggle.ariaExpanded = details.hidden;
      details.hidden = !details.hidden;
      if (!details.hidden) details.scrollIntoView({ block: "nearest" });
    };
  }

  #downloadButton() {
    const trouble = element("p", "");
    trouble.role = "alert";
    const download = button("Download CSV", async () => {
      try {
        const { csv } = await layOut(this.#run, this.#run.rows);
        const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
        Object.assign(element("a", ""), { href, download: "table.csv" }).click();
        setTimeout(() => URL.revokeObjectURL(href), 60_000);
        say(trouble, "");
      } catch (error) {
        say(trouble, reason(error), "error");
      }
    });
    return [download, trouble];
  }
}

function cell(column, content, isDoubtful) {
  const made = element("td", isDoubtful ? "unsure" : "", content);
  made.dataset.column = column; // A narrow screen shows it beside the value.
  if (!isDoubtful) return made;
  made.prepend(
    Object.assign(element("span", "", "⚠\u00a0"), { role: "img", ariaLabel: "Doubtful" }),
  );
  return made;
}

const wide = (colSpan, ...children) =>
  Object.assign(element("td", "wide", ...children), { colSpan });

function layOut({ columns, schema }, rows, signal) {
  const answered = rows.map(({ cells, answer = NOT_DONE }) => ({ cells, ...answer }));
  const body = JSON.stringify({ columns, schema, rows: answered });
  return askPatiently("playground/table/layout", body, signal);
}
