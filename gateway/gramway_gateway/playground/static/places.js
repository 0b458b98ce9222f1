// Find the place in a text that an error message names.

import { isJson, places } from "./json.js";

// The range that `message` names by a line and column, a character's number or a JSON pointer.
export function locate(text, message) {
  const [, line, column] = message.match(/\bline (\d+),? column (\d+)/i) ?? [];
  if (line) {
    const lines = text.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    return word(text, start + offset(lines[line - 1] ?? "", column - 1));
  }
  const all = isJson(text) ? [...places(text)] : [];
  const named = all.filter(([pointer]) => message.includes(` ${pointer}`));
  if (named.length) return named.sort(([a], [b]) => b.length - a.length)[0][1];
  // This comes last, since in a schema it counts from the start of one pattern.
  const [, character] = message.match(/at character (\d+)/) ?? [];
  return character && word(text, offset(text, character - 1));
}

// The gateway counts an emoji as one character, and JavaScript counts it as two.
export const offset = (text, characters) => [...text].slice(0, characters).join("").length;

export const lineAt = (text, at) => text.slice(0, at).split("\n").length;

const word = (text, at) => [at, at + (text.slice(at).match(/^(?:[\w-]+|[^])/u)?.[0].length ?? 0)];
