// A text editor with line numbers. It wraps Ace, which no other file knows of.
// The page must link code.css.

import "./ace.js";
import "./mode-json.js";

const { ace } = window;
const { Range } = ace.require("ace/range");
const { Mode: PlainMode } = ace.require("ace/mode/text");
const { Mode: JsonMode } = ace.require("ace/mode/json");
const { TextHighlightRules } = ace.require("ace/mode/text_highlight_rules");

ace.config.set("useStrictCSP", true); // Ace then adds no <style>, which the page's policy forbids.

const REMOVED_COMMANDS = [
  // Tab and Shift+Tab must move the focus, or a keyboard could never leave the editor.
  ...["indent", "outdent"],
  // These need files of Ace's that the gateway doesn't serve.
  ...["find", "replace", "gotoline", "openCommandPalette", "showSettingsMenu"],
  ...["goToNextError", "goToPreviousError"],
  ...["fold", "foldall", "foldAllComments", "foldOther"],
  ...["toggleFoldWidget", "toggleParentFoldWidget"],
];

class GrammarColours extends TextHighlightRules {
  $rules = {
    start: [
      { token: "comment", regex: /#.*$/ },
      { token: "string", regex: /"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]/ },
      { token: "variable", regex: /^\s*[\w-]+(?=\s*::=)/ },
    ],
  };
}

class GrammarMode extends PlainMode {
  HighlightRules = GrammarColours;
}

const MODES = { json: JsonMode, grammar: GrammarMode };

export class Code {
  #element;
  #editor;
  #input; // The hidden textarea that takes Ace's keystrokes.
  #mark; // The error's marker, while there is one.
  #isSetting = false; // Whether a change comes from the page's code, and not from the user.
  #isEdited = false; // Whether the page is yet to be told of the user's edit.

  // `language` is "json", "grammar", or any other word for plain text.
  constructor(element, { label, language, describedBy, onChange }) {
    this.#element = element;
    element.classList.add("code");
    element.setAttribute("role", "group");
    element.setAttribute("aria-label", label);
    this.#editor = ace.edit(element, {
      theme: { cssClass: "code-theme", padding: 8 },
      textInputAriaLabel: label,
      useWorker: false,
      newLineMode: "unix",
      tabSize: 2,
      wrap: true,
      showPrintMargin: false,
      showFoldWidgets: false,
      displayIndentGuides: false,
      highlightActiveLine: false,
      highlightGutterLine: false,
      enableMultiselect: false,
      wrapBehavioursEnabled: false, // Or typing "{" over a selection would keep it, in braces.
    });
    this.#editor.renderer.setScrollMargin(8, 8);
    for (const name of REMOVED_COMMANDS) this.#editor.commands.removeCommand(name);
    this.language = language;

    this.#input = this.#editor.textInput.getElement();
    this.#editor.textInput.setAriaLabel();
    if (describedBy) this.#input.setAttribute("aria-describedby", describedBy);
    // A screen reader reads this textarea, so let it hold the lines around the cursor too.
    this.#editor.textInput.setNumberOfExtraLines(3);

    // Typing fires this on the textarea, but deleting and undoing don't. #changed covers them all.
    this.#input.addEventListener("input", (event) => event.stopPropagation());
    this.#editor.on("change", () => this.#changed(onChange));
  }

  get value() {
    return this.#editor.getValue();
  }

  // The user can undo this, in one step.
  set value(text) {
    if (text === this.value) return;
    const history = this.#editor.session.getUndoManager();
    history.startNewGroup();
    this.#quietly(() => this.#editor.setValue(text, -1));
    history.startNewGroup();
  }

  // Shows another document. Undo doesn't lead back to the last one.
  load(text, language) {
    this.#quietly(() => this.#editor.session.setValue(text));
    if (language) this.language = language;
  }

  set language(language) {
    this.#editor.session.setMode(new (MODES[language] ?? PlainMode)());
    // Closing brackets and quotes as they are typed helps in JSON, and hinders in a regex.
    this.#editor.setBehavioursEnabled(language === "json");
  }

  set invalid(isInvalid) {
    this.#input.setAttribute("aria-invalid", isInvalid);
  }

  // Marks an error from one offset in `value` to another, and scrolls to it. No range clears it.
  mark(range) {
    const { session, renderer } = this.#editor;
    if (this.#mark) {
      session.removeMarker(this.#mark.id);
      session.removeGutterDecoration(this.#mark.row, "code-error-line");
    }
    this.#mark = undefined;
    if (!range) return;
    const [start, end] = range.map((offset) => session.doc.indexToPosition(offset));
    // A line break, or the end of the text, has no width. Mark the blank cell in its place.
    if (start.column === session.getLine(start.row).length)
      Object.assign(end, { row: start.row, column: start.column + 1 });
    const id = session.addMarker(Range.fromPoints(start, end), "code-error", "text");
    session.addGutterDecoration(start.row, "code-error-line");
    this.#mark = { id, row: start.row };
    if (!this.#editor.isFocused()) renderer.scrollCursorIntoView(start, 0.5);
  }

  // The offset of a place that the gateway names. It counts from 1, and an emoji is one column.
  offset(line, column) {
    const { doc } = this.#editor.session;
    const row = Math.min(line, doc.getLength()) - 1;
    const before = [...doc.getLine(row)].slice(0, column - 1).join("");
    return doc.positionToIndex({ row, column: before.length });
  }

  focus(offset) {
    if (offset !== undefined) {
      this.#editor.selection.moveToPosition(this.#editor.session.doc.indexToPosition(offset));
      this.#editor.renderer.scrollCursorIntoView(undefined, 0.5);
    }
    this.#element.scrollIntoView({ block: "nearest" });
    this.#editor.focus();
  }

  undo() {
    this.#editor.undo();
  }

  #quietly(change) {
    this.#isSetting = true;
    change();
    this.#isSetting = false;
  }

  #changed(onChange) {
    this.mark();
    if (this.#isSetting || this.#isEdited) return;
    // One edit can be several changes: a paste first removes the selection. Wait for the last.
    this.#isEdited = true;
    queueMicrotask(() => {
      this.#isEdited = false;
      onChange?.();
      this.#element.dispatchEvent(new Event("input", { bubbles: true }));
    });
  }
}
