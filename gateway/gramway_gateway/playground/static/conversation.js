// The Tools tab's conversation: the user's message, and then each of the model's turns.

import { element } from "./dom.js";

export class Conversation {
  element = element("div", "conversation");
  #question;
  #turns = [];

  // `question` is the user's message.
  constructor(question) {
    this.#question = question;
  }

  add(turn) {
    this.#turns.push(turn);
    this.element.append(turn.element);
  }

  removeAfter(turn) {
    for (const later of this.#turns.splice(this.#turns.indexOf(turn) + 1)) later.element.remove();
  }

  // The messages of a request for the next turn.
  messages() {
    return [this.#question, ...this.#turns.flatMap((turn) => turn.messages())];
  }

  record() {
    return { question: this.#question, turns: this.#turns.map((turn) => turn.record()) };
  }
}
