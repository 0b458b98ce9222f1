// An answer as its tokens. Those that the model chose stand out from those that the constraint
// forced. A click, a tap or an arrow key picks one, and shows what else the model considered.

import { element, percent, say } from "./dom.js";
import { quote } from "./json.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

export class Tokens {
  element = element("pre", "answer");
  about = element("p", "hint about-token");
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true }); // A character may span tokens.
  #entries = new Map(); // By a token's element, its entry in `logprobs`.
  #picked;

  constructor() {
    Object.assign(this.element, { tabIndex: 0, role: "group", ariaLabel: "The answer's text" });
    this.about.role = "status";
    this.element.onclick = ({ target }) => this.#pick(target);
    this.element.onkeydown = (event) => {
      if (!STEPS[event.key] || event.altKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      const chosen = [...this.element.querySelectorAll(".chosen:not(:empty)")];
      this.#pick(chosen[Math.max(0, chosen.indexOf(this.#picked) + STEPS[event.key])]);
      this.#picked?.scrollIntoView({ block: "nearest" });
    };
  }

  add(entry) {
    const text = this.#decoder.decode(new Uint8Array(entry.bytes), { stream: true });
    const token = element("span", entry.forced ? "forced" : "chosen");
    token.textContent = text;
    this.#entries.set(token, entry);
    this.element.append(token);
  }

  #pick(token) {
    if (!this.#entries.has(token)) return;
    this.#picked?.classList.remove("picked");
    (this.#picked = token).classList.add("picked");
    say(this.about, described(token.textContent, this.#entries.get(token)));
  }
}

function described(text, { forced, logprob, bytes, top_logprobs }) {
  if (forced) return `${quote(text)} was forced: the constraint allowed nothing else.`;
  const chance = (value) => percent(Math.exp(value));
  const others = top_logprobs
    .filter((each) => quote(each.bytes) !== quote(bytes) && Math.exp(each.logprob) >= 0.001)
    .map((each) => `${each.token ? quote(each.token) : "ending here"} ${chance(each.logprob)}`);
  const rest = others.length ? ` Also possible: ${others.join(", ")}.` : "";
  return `${quote(text)} was chosen with a probability of ${chance(logprob)}.${rest}`;
}
