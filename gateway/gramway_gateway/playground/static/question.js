// One question of a decision: its fields, what is wrong with them, and its JSON.

import { find, lines, say, stamp } from "./dom.js";
import { object, quote } from "./json.js";

const CHOICES = "One option on each line. To describe one, write “name: description”.";

// By the page's name for it, each type's name in the API and what its lines hold.
const TYPES = {
  choice: { type: "choice", noun: "option", fewest: 1, hint: CHOICES },
  several: { type: "choice", noun: "option", fewest: 1, hint: CHOICES },
  score: {
    type: "score",
    noun: "level",
    fewest: 2,
    hint: "One level on each line, the lowest first.",
  },
  yes_no: { type: "noul" },
};

export const BLANK = { type: "choice", instructions: "", options: "" };

export class Question {
  element = stamp("question");
  #inputs = this.element.elements;

  constructor(work) {
    const type = Object.hasOwn(TYPES, work.type) ? work.type : BLANK.type;
    for (const [name, value] of Object.entries({ ...work, type })) this.#inputs[name].value = value;
    this.element.oninput = () => this.#update();
    this.#update();
  }

  get work() {
    const { type, instructions, options } = this.#inputs;
    return { type: type.value, instructions: instructions.value, options: options.value };
  }

  // Each option's name, and its description or null. A level is never described.
  get options() {
    const { type, options } = this.work;
    return lines(options).map((line) => {
      const [, name, description] = (type !== "score" && line.match(/^(.+?)\s*:\s+(.+)$/)) || [];
      return name ? [name, description] : [line, null];
    });
  }

  // What stops it from being asked, as [the field, a message], if anything does.
  fault() {
    const { type, instructions } = this.work;
    const { noun, fewest } = TYPES[type];
    if (!instructions.trim()) return ["instructions", "Write the question."];
    if (!noun) return undefined;
    const names = this.options.map(([name]) => name);
    if (names.length < fewest) {
      return [
        "options",
        `Give at least ${fewest === 1 ? "one option" : "two levels"}, one on each line.`,
      ];
    }
    const plain = names.map((name) => name.toLowerCase());
    const repeated = names.find((_, at) => plain.indexOf(plain[at]) < at);
    if (repeated) return ["options", `The ${noun} “${repeated}” is there twice. Remove one.`];
    return undefined;
  }

  // With no arguments, this clears the mark.
  mark(field, message = "") {
    for (const name of ["instructions", "options"]) this.#inputs[name].ariaInvalid = name === field;
    say(find(".error", this.element), message, "error");
  }

  json() {
    const { type, instructions } = this.work;
    const fields = [
      ["type", quote(TYPES[type].type)],
      ["instructions", quote(instructions)],
    ];
    if (type === "several") fields.push(["multiple", "true"]);
    if (type === "score") fields.push(["criteria", quote(this.options.map(([name]) => name))]);
    if (TYPES[type].type === "choice") {
      fields.push(["criteria", object(this.options.map(([name, about]) => [name, quote(about)]))]);
    }
    return object(fields);
  }

  #update() {
    const { noun, hint } = TYPES[this.work.type];
    const { options } = this.#inputs;
    Object.assign(options, { hidden: !noun, ariaLabel: noun === "level" ? "Levels" : "Options" });
    say(find(".hint", this.element), hint ?? "");
    this.mark();
  }
}
