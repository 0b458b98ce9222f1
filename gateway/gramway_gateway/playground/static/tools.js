// The Tools tab: the model calls the user's functions, and the user types in their results.

import { Refusal } from "./api.js";
import { Attachments } from "./attachments.js";
import { chatSettings, chatSnippets, userMessage } from "./chat.js";
import { Conversation } from "./conversation.js";
import { find } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Editor } from "./editor.js";
import { TOOLS } from "./examples.js";
import { places, quote } from "./json.js";
import { modelField } from "./models.js";
import { locate } from "./places.js";
import { CUT_SHORT } from "./reply.js";
import { remember } from "./store.js";
import { Turn } from "./turn.js";

// The headers that list the parts of a tool's schema that had no effect while the model wrote.
const CAVEATS = {
  "x-gramway-loosened": "Faulty, and so ignored",
  "x-gramway-unknown": "Unknown keywords, which are ignored",
  "x-gramway-checked-at-end": "Checked only at the end of a call",
};

export class Tools {
  title = "Conversation";
  hint = "Press Run, and the model's calls appear here. You then type what each one returns.";
  needs = "chat";
  attachments = new Attachments("tools");
  snippets = chatSnippets(() => this.#firstFields(), "reply.choices[0].message.tool_calls");
  #editor = new Editor({ label: "Tools, as in OpenAI's API", language: "json" });
  #inputs;
  #settings;
  #runMore;

  // `runMore` is the view's `run`.
  constructor(root, runMore) {
    const form = find("form", root);
    const { prompt, must_call, parallel } = (this.#inputs = form.elements);
    const drafts = new Drafts("tools", {
      examples: TOOLS,
      read: () => ({ prompt: prompt.value, tools: this.#editor.text }),
      write: (work) => {
        prompt.value = work.prompt;
        this.#editor.load(work.tools, "json");
      },
      title: (work) => work.prompt,
    });
    this.#runMore = runMore;
    this.#settings = chatSettings("tools", find(".settings", form));
    remember("tools.must_call", must_call);
    remember("tools.parallel", parallel);
    form.prepend(drafts.element);
    find(".prompt", form).append(this.attachments.element);
    find(".prompt", form).after(this.#editor.element);
    drafts.start(form);
  }

  refresh() {
    this.attachments.refresh();
  }

  blame({ param, message }) {
    if (!param.startsWith("tools")) return undefined;
    const [{ text }, [, index]] = [this.#editor, param.match(/^tools\[(\d+)\]/) ?? []];
    const range = index ? places(text).get(`#/${index}`) : locate(text, message);
    this.#editor.report(message, "error", range);
    return message;
  }

  async run(signal, result) {
    return this.#ask(new Conversation(await this.#userMessage()), signal, result);
  }

  restore({ question, turns }, result) {
    const conversation = new Conversation(question);
    const verdicts = turns.map(({ reply, results }) => {
      const turn = nextTurn(conversation, result);
      turn.reply.replay(reply);
      return this.#conclude(conversation, turn, result, results);
    });
    return verdicts.at(-1);
  }

  async #ask(conversation, signal, result) {
    const turn = nextTurn(conversation, result);
    await turn.reply.read(this.#fields(conversation.messages()), signal, result);
    this.#reportCaveats(turn.reply.headers);
    result.keep(conversation.record());
    return this.#conclude(conversation, turn, result);
  }

  // Gives the verdict on a turn. If it has calls, their results lead to another turn.
  #conclude(conversation, turn, result, typed = []) {
    result.figures(turn.reply.record.figures);
    if (turn.reply.wasCutShort) return [CUT_SHORT, "error"];
    if (!turn.hasCalls) return ["The model answered in words."];
    const goOn = (signal) => {
      conversation.removeAfter(turn); // Those turns came of other results.
      return this.#ask(conversation, signal, result);
    };
    turn.askForResults(typed, () => this.#runMore(goOn));
    return ["✓ Valid: each call fits its tool. Send back a result, and the model goes on.", "good"];
  }

  async #userMessage() {
    return userMessage(this.#inputs.prompt.value, await this.attachments.contents());
  }

  async #firstFields() {
    return this.#fields([await this.#userMessage()]);
  }

  #fields(messages) {
    const { must_call, parallel } = this.#inputs;
    // Once it has results, the model must be free to answer.
    const choice = must_call.checked && messages.length === 1 ? "required" : "auto";
    return [
      ...modelField(),
      ["messages", quote(messages)],
      ...this.#settings(),
      ["tools", this.#tools()],
      ["tool_choice", quote(choice)],
      ["parallel_tool_calls", quote(parallel.checked)],
      ["confidence", "true"],
    ];
  }

  #tools() {
    const { text } = this.#editor;
    const refusal = (message) => new Refusal({ message, param: "tools" });
    let tools;
    try {
      tools = JSON.parse(text);
    } catch (error) {
      throw refusal(`The tools are not valid JSON: ${error.message}`);
    }
    if (Array.isArray(tools) && tools.length) return text.trim();
    throw refusal("The tools must be a list, in square brackets, with at least one tool.");
  }

  #reportCaveats(headers) {
    const caveats = Object.entries(CAVEATS)
      .filter(([header]) => headers.has(header))
      .map(([header, what]) => `${what}: ${decodeURIComponent(headers.get(header))}.`);
    this.#editor.report(caveats.join(" "));
  }
}

// A Turn that joins the conversation in `result` when the model begins to write it.
function nextTurn(conversation, result) {
  const turn = new Turn(() => {
    conversation.add(turn);
    result.show(conversation.element);
  });
  return turn;
}
