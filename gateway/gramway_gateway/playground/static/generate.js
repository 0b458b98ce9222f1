// The Generate tab: an answer under a constraint, with the model's confidence in each value.

import { Attachments } from "./attachments.js";
import { chatSettings, chatSnippets, userMessage } from "./chat.js";
import { confidenceList } from "./confidence.js";
import { ConstraintEditor, KINDS } from "./constraint.js";
import { find, stamp } from "./dom.js";
import { Drafts } from "./drafts.js";
import { CONSTRAINTS } from "./examples.js";
import { quote } from "./json.js";
import { modelField } from "./models.js";
import { CUT_SHORT, Reply } from "./reply.js";
import { Sample } from "./sample.js";
import { remember } from "./store.js";
import { Tokens } from "./tokens.js";

const firstExample = (kind) => Object.entries(CONSTRAINTS).find(([, each]) => each.kind === kind);

// A draft has a constraint of every kind, so that switching kinds loses nothing.
const BLANK = {
  kind: "json_schema",
  prompt: "",
  sample: "",
  ...Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, firstExample(kind)[1][kind]])),
};

export class Generate {
  title = "Answer";
  hint = "Press Run, and the answer appears here as the model writes it.";
  needs = "chat";
  attachments = new Attachments("generate");
  snippets = chatSnippets(() => this.#fields(), "reply.choices[0].message.content");
  #inputs;
  #editor;
  #drafts;
  #settings;
  #work; // As it was opened, but with the latest text of each kind that isn't shown.

  constructor(root) {
    const form = find("form", root);
    const sample = new Sample(find(".sample", form));
    this.#inputs = form.elements;
    this.#editor = new ConstraintEditor({ label: "Constraint", kind: BLANK.kind, sample });
    this.#drafts = new Drafts("generate", {
      examples: CONSTRAINTS,
      shape: BLANK,
      read: () => this.#read(),
      write: (work) => this.#write(work),
      title: (work) => work.prompt,
    });
    this.#settings = chatSettings("generate", find(".settings", form));
    remember("generate.schema_in_prompt", this.#inputs.schema_in_prompt);
    form.prepend(this.#drafts.element);
    find(".prompt", form).append(this.attachments.element);
    find(".sample", form).before(this.#editor.element);
    this.#editor.heading.append(find("#kind"));
    find("#kind").oninput = ({ target }) => this.#switchTo(target.value);
    sample.input.oninput = () => this.#editor.recheck();
    this.#drafts.start(form);
  }

  refresh() {
    this.#editor.recheck();
    this.attachments.refresh();
  }

  blame(error) {
    return this.#editor.blame(error);
  }

  async run(signal, result) {
    const fields = [...(await this.#fields()), ["top_logprobs", "4"]];
    const reply = drawnIn(result);
    await reply.read(fields, signal, result);
    result.keep(reply.record);
    return concluded(reply, result);
  }

  restore(record, result) {
    const reply = drawnIn(result);
    reply.replay(record);
    return concluded(reply, result);
  }

  async #fields() {
    const { prompt, schema_in_prompt } = this.#inputs;
    return [
      ...modelField(),
      ["messages", quote([userMessage(prompt.value, await this.attachments.contents())])],
      ...this.#settings(),
      this.#editor.field(),
      ["schema_in_prompt", quote(schema_in_prompt.checked)],
      ["confidence", "true"],
    ];
  }

  // In an example, this opens an example of that kind. In a draft, the prompt stays.
  #switchTo(kind) {
    if (this.#drafts.isExample) this.#drafts.open(firstExample(kind)[0]);
    else this.#write({ ...this.#read(), kind });
  }

  #read() {
    const [{ prompt, sample }, { kind, text }] = [this.#inputs, this.#editor];
    return { ...this.#work, kind, prompt: prompt.value, sample: sample.value, [kind]: text };
  }

  #write(work) {
    const kind = Object.hasOwn(KINDS, work.kind) ? work.kind : BLANK.kind;
    this.#work = work;
    this.#inputs.kind.value = kind;
    this.#inputs.prompt.value = work.prompt;
    this.#inputs.sample.value = work.sample;
    if (work.sample) this.#inputs.sample.closest("details").open = true;
    this.#editor.load(work[kind], kind);
  }
}

// A Reply that shows its tokens in `result` as they come.
function drawnIn(result) {
  const tokens = new Tokens();
  const reply = new Reply({
    onFirst: () => result.show(stamp("legend"), reply.thinking, tokens.element, tokens.about),
    onChoice: ({ logprobs }) => logprobs?.content.forEach((entry) => tokens.add(entry)),
  });
  return reply;
}

// Shows what is known once the reply has ended, and gives the verdict.
function concluded({ record, ending, wasCutShort }, result) {
  const text = record.choices.map(({ delta }) => delta.content ?? "").join("");
  result.below(confidenceList(text, ending));
  result.figures(record.figures);
  if (wasCutShort) return [`${CUT_SHORT} This is not a whole answer.`, "error"];
  return ["✓ Valid: the answer fits the constraint.", "good"];
}
