// What every tab shares: running and stopping its request.

import { reason, Refusal } from "./api.js";
import { find, stamp } from "./dom.js";
import { Result } from "./result.js";
import { copyButtons } from "./snippets.js";

const RESTORED = "From your last run.";
const OUTAGES = ["unreachable", "no_worker", "shutting_down"]; // Codes of errors.

// A task puts a <form> in `root`, and has:
// - `title` and `hint`: the result's heading, and what it says before the first run;
// - `needs`: the kind of request that a model must take, such as "chat";
// - `run(signal, result)`, which fills a Result and gives the verdict as [message, tone];
// - `restore(record, result)`, which does the same from what a run gave to `result.keep`.
// It may have:
// - `blame(error)`, which marks the input that a Refusal is about, and may give a better message;
// - `refresh()`, which is called when its tab is opened, or the model or the key changes;
// - `snippets`, for snippets.js;
// - `attachments`, which takes the files that are dropped or pasted on the page.
export class View {
  #running;
  #hasRun = false;
  #showsOutage = false;
  #edited; // Since the latest run began.

  constructor(root, task) {
    const [form, actions] = [find("form", root), stamp("actions")];
    Object.assign(this, { root, task, form, result: new Result(root.id, task) });
    [this.runButton, this.stopButton] = actions.querySelectorAll("button");
    if (task.snippets) actions.append(copyButtons(task.snippets));
    form.append(actions);
    root.append(this.result.element);
    this.stopButton.onclick = () => this.stop();
    form.onsubmit = (event) => {
      event.preventDefault();
      this.run();
    };
    form.addEventListener("input", ({ target }) => target.closest(".aside") || this.outdate());
    // A field that is folded away can't show what is wrong with it.
    const unfold = ({ target }) => target.closest("details")?.setAttribute("open", "");
    form.addEventListener("invalid", unfold, true);
    this.#restore();
  }

  outdate() {
    this.#edited = true;
    this.#showsOutage = false;
    if (!this.#running) this.result.outdate();
  }

  // The gateway and a worker are there again.
  recover() {
    if (this.#showsOutage)
      this.result.say("That run failed, but the server is back. Run it again.");
    this.#showsOutage = false;
  }

  stop() {
    this.#running?.abort();
  }

  // `work` is like a task's `run`. A task passes its own to go on from an earlier result.
  async run(work = (signal, result) => this.task.run(signal, result)) {
    if (this.#running) return;
    const { signal } = (this.#running = new AbortController());
    this.#hasRun = true;
    this.#edited = this.#showsOutage = false;
    this.#showBusy(true);
    this.result.begin();
    try {
      this.result.end(...(await work(signal, this.result)));
      if (this.#edited) this.result.outdate();
    } catch (error) {
      if (signal.aborted) this.result.end("Stopped.");
      else this.#fail(error);
    }
    this.#running = undefined;
    this.#showBusy(false);
  }

  async #restore() {
    const record = await this.result.recall();
    if (!record || this.#hasRun) return;
    try {
      const [message, tone] = await this.task.restore(record, this.result);
      // It gets no tick, since the request may have been edited after it ran.
      this.result.say(tone === "good" ? RESTORED : `${RESTORED} ${message}`);
    } catch {
      this.result.show(); // Another release kept it, in another shape.
    }
  }

  #fail(error) {
    const { task, result } = this;
    const mayBlame = error instanceof Refusal && !this.#edited;
    const better = mayBlame && (task.blame?.(error) || task.attachments?.blame(error));
    result.end(better || reason(error), "error");
    // A marked input has the message beside it, and it is where the user must go next.
    const marked = find(":is(.editor, .question):has([aria-invalid=true])", this.form);
    const isPagesOwn = mayBlame && !error.code;
    if (better || isPagesOwn) marked?.scrollIntoView({ block: "nearest" });
    this.#showsOutage = OUTAGES.includes(error.code);
    if (this.#edited && error.param) result.outdate(); // The edit may have mended that field.
  }

  #showBusy(busy) {
    if (document.activeElement === this.stopButton) this.runButton.focus({ preventScroll: true });
    this.runButton.ariaDisabled = busy; // With `disabled` it would lose the keyboard's focus.
    this.stopButton.disabled = !busy;
  }
}
