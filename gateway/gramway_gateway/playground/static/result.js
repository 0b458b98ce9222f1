// The card that shows what a request gave: its output, the verdict, and its figures.

import { keep, recall } from "./database.js";
import { element, find, say, stamp } from "./dom.js";

const OUT_OF_DATE = "The request has changed since this ran.";

export class Result {
  element = stamp("result");
  #output = find(".output", this.element);
  #outcome = find(".outcome", this.element);
  #below = find(".below", this.element);
  #name; // Under which its record is kept.
  #followedTo; // While a request runs, the scroll position that following it last left.

  constructor(name, { title, hint }) {
    this.#name = `${name}.result`;
    find("h2", this.element).textContent = this.element.ariaLabel = title;
    this.#output.dataset.hint = hint;
    const changes = { childList: true, characterData: true, subtree: true };
    new MutationObserver(() => this.#follow()).observe(this.#output, changes);
  }

  // The last output stays, dimmed, until there is a new one.
  begin() {
    this.element.classList.add("stale");
    this.element.ariaBusy = true;
    this.#followedTo = 0;
    this.say("Waiting for the model…");
  }

  end(message, tone) {
    this.element.ariaBusy = false;
    this.say(message, tone);
    this.#followedTo = undefined;
  }

  // An error or a tick is about the request that ran, so an edit takes it away.
  outdate() {
    this.element.classList.add("stale");
    say(this.#outcome, this.#output.hasChildNodes() ? OUT_OF_DATE : "");
  }

  show(...nodes) {
    this.element.classList.remove("stale");
    this.#output.replaceChildren(...nodes);
    this.below();
    this.figures({});
    this.#followedTo &&= 0;
  }

  say(message, tone) {
    say(this.#outcome, message, tone);
    this.#follow();
  }

  below(...nodes) {
    this.#below.replaceChildren(...nodes);
  }

  figures(figures) {
    const cell = ([name, value]) =>
      element("div", "", element("dt", "", name), element("dd", "", value));
    find(".figures", this.element).replaceChildren(...Object.entries(figures).map(cell));
  }

  // `record` is the plain data from which the task can draw this result at the next visit.
  keep(record) {
    keep(this.#name, record);
  }

  recall() {
    return recall(this.#name);
  }

  // Keeps the end of the output and the verdict in sight, unless the user has scrolled back.
  #follow() {
    const position = () => scrollY + this.element.scrollTop;
    if (this.#followedTo === undefined || position() < this.#followedTo - 8) return;
    this.#outcome.scrollIntoView({ block: "nearest" });
    this.#followedTo = position();
  }
}
