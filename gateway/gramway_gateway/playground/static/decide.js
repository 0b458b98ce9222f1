// The Decide tab: ask questions about a text, and draw each option's probability.

import { ask, Refusal } from "./api.js";
import { Attachments } from "./attachments.js";
import { bar, changed, duration, element, find, percent } from "./dom.js";
import { Drafts } from "./drafts.js";
import { DECISIONS } from "./examples.js";
import { object, quote } from "./json.js";
import { modelField } from "./models.js";
import { BLANK, Question } from "./question.js";
import { sdkCall } from "./snippets.js";

const PATH = "v1/systemone";
const SDK = {
  module: "typesafe_sdk",
  client: "TypeSafeClient",
  base: ".",
  options: ", timeout=120",
};
const UNCALIBRATED =
  "These are the model's raw probabilities. “gramway calibrate” fits them to examples of your own.";

export class Decide {
  title = "Probabilities";
  hint = "Press Run, and each option of each question gets a probability.";
  needs = "decisions";
  attachments = new Attachments("decide");
  snippets = { path: PATH, fields: () => this.#fields(), program };
  #questions = [];
  #list = find("#questions");
  #state;

  constructor(root) {
    const form = find("form", root);
    const drafts = new Drafts("decide", {
      examples: DECISIONS,
      shape: { state: "", questions: [BLANK] },
      read: () => ({ state: this.#state.value, questions: this.#questions.map((q) => q.work) }),
      write: ({ state, questions }) => {
        this.#state.value = state;
        this.#show(questions.map((work) => new Question(work)));
      },
      title: (work) => work.state,
    });
    this.#state = form.elements.state;
    form.prepend(drafts.element);
    find(".prompt", form).append(this.attachments.element);
    find("#add").onclick = () => {
      this.#show([...this.#questions, new Question(BLANK)]);
      find("input", this.#list.lastChild).focus();
      changed(form);
    };
    drafts.start(form);
  }

  refresh() {
    this.attachments.refresh();
  }

  // For the rules that only the gateway knows, such as its limit on options.
  blame(error) {
    const [place, number] = error.param.match(/^questions\.q(\d+)[\w.]*/) ?? [];
    if (!place) return undefined;
    const message = error.message.replace(place, "The list");
    this.#questions[number - 1].mark("options", message);
    return `Question ${number}: ${message}`;
  }

  async run(signal, result) {
    const began = performance.now();
    const asked = this.#questions.map(({ work, options }) => ({ ...work, options }));
    const { answers, usage } = await ask(PATH, object(await this.#fields()), signal);
    const total = duration(performance.now() - began);
    const record = { asked, answers, figures: { Total: total, "Tokens read": usage.input_tokens } };
    result.keep(record);
    return this.restore(record, result);
  }

  restore({ asked, answers, figures }, result) {
    result.show(...asked.map((question, at) => drawn(question, answers[`q${at + 1}`])));
    result.figures(figures);
    const sources = Object.values(answers).flatMap((answer) => answer.options ?? answer);
    const isRaw = sources.some((each) => each.temperature_source === "default");
    return isRaw ? [UNCALIBRATED] : ["Done.", "good"];
  }

  async #fields() {
    this.#refuseFaults();
    const questions = object(this.#questions.map((each, at) => [`q${at + 1}`, each.json()]));
    const files = (await this.attachments.contents()).map(({ url, detail }) => ({ url, detail }));
    if (!files.length && !this.#state.value.trim()) {
      throw new Refusal({ message: "Write the text to decide about, or attach a file." });
    }
    return [
      ...modelField(),
      ["state", quote(this.#state.value)],
      ["questions", questions],
      ...(files.length ? [["files", quote(files)]] : []),
    ];
  }

  #refuseFaults() {
    if (!this.#questions.length) throw new Refusal({ message: "Add at least one question." });
    const faults = this.#questions.map((question) => question.fault());
    this.#questions.forEach((question, at) => question.mark(...(faults[at] ?? [])));
    const first = faults.findIndex(Boolean);
    if (first >= 0) throw new Refusal({ message: `Question ${first + 1}: ${faults[first][1]}` });
  }

  #show(questions) {
    this.#questions = questions;
    this.#list.replaceChildren(...questions.map((question) => question.element));
    questions.forEach((question, at) => {
      find("legend", question.element).textContent = `Question ${at + 1}`;
      find("button", question.element).ariaLabel = `Remove question ${at + 1}`;
      find("button", question.element).onclick = () => {
        this.#show(questions.filter((each) => each !== question));
        find("#add").focus();
        changed(this.#list);
      };
    });
  }
}

function program(all) {
  const named = all.filter(([name]) => name !== "files");
  const extra = all.length > named.length ? [["extra_body", object(all.slice(-1))]] : [];
  const fields = [...named, ...extra];
  return sdkCall({ ...SDK, method: "system_one", fields, printed: "reply.answers" });
}

function drawn({ type, instructions, options }, answer) {
  const shares =
    type === "yes_no"
      ? Object.entries({ Yes: answer.noul, No: 1 - answer.noul })
      : options.map(([name], level) => [
          name,
          answer.probabilities[type === "score" ? level : name],
        ]);
  const most = Math.max(...shares.map(([, share]) => share));
  const rows = shares.map(([name, share]) => {
    const isBest = answer.selected?.includes(name) ?? share === most;
    const cells = [
      element("span", "", name),
      bar(share),
      element("span", "figure", percent(share)),
    ];
    return element("div", isBest ? "option best" : "option", ...cells);
  });
  const note = element("p", "hint", summary(answer, shares.length));
  return element("article", "decision", element("h3", "", instructions), ...rows, note);
}

function summary({ selected, score }, count) {
  if (selected) return `Each is judged alone. At 50% or more: ${selected.join(", ") || "none"}.`;
  if (score === undefined) return "";
  return `Score ${score.toFixed(2)}, where the lowest level is 0 and the highest is ${count - 1}.`;
}
