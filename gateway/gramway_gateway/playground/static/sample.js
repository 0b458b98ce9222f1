// A text that the user tries against the constraint, and the place where it stops fitting.

import { element, find, say } from "./dom.js";
import { respaced } from "./json.js";
import { lineAt, offset } from "./places.js";

const AROUND = 60; // How many characters to show on each side of the place.

export class Sample {
  constructor(root) {
    this.input = find("textarea", root);
    this.verdict = find(".verdict", root);
    this.excerpt = find("pre", root);
  }

  // The samples for a check.
  sent(kind) {
    return this.input.value ? [this.#spaced(kind)[0]] : [];
  }

  // Shows a check's reply. With none, it clears the last one.
  show(reply, kind) {
    const [result] = reply?.results ?? [];
    this.excerpt.replaceChildren();
    this.input.ariaInvalid = result?.accepted === false;
    if (!result) return say(this.verdict, "");
    if (!result.accepted) return this.#showStop(result.stopped_at, kind);
    if (!reply.checked_at_end.length) return say(this.verdict, "✓ The sample fits.", "good");
    say(
      this.verdict,
      `It fits, but ${reply.checked_at_end.join(", ")} can't be tried on a sample.`,
    );
  }

  #showStop(characters, kind) {
    const [text, [sent, origins]] = [this.input.value, this.#spaced(kind)];
    const stop = offset(sent, characters);
    if (stop === sent.length) {
      return say(this.verdict, "It fits so far, but ends too soon.", "error");
    }
    const at = origins?.[stop] ?? stop;
    const [before, [wrong, ...after]] = [[...text.slice(0, at)], [...text.slice(at)]];
    const column = before.length - before.lastIndexOf("\n");
    say(this.verdict, `It stops fitting at line ${lineAt(text, at)}, column ${column}.`, "error");
    this.excerpt.append(
      (before.length > AROUND ? "…" : "") + before.slice(-AROUND).join(""),
      element("mark", "", wrong === "\n" ? "↵\n" : wrong),
      after.slice(0, AROUND).join("") + (after.length > AROUND ? "…" : ""),
    );
  }

  // The gateway accepts JSON only with the spacing that it writes, and people paste any.
  #spaced(kind) {
    return kind === "json_schema" ? respaced(this.input.value) : [this.input.value];
  }
}
