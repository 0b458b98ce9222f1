// Show how sure the model was of each value, and what else it might have written.

import { bar, element, percent } from "./dom.js";
import { steps, values } from "./json.js";

export const DOUBTFUL = 0.8; // A value whose confidence is below this is marked.

const MOST_ALTERNATIVES = 4;
const NOTE =
  `Doubtful means under ${100 * DOUBTFUL}%. ` +
  "A long text scores low even when it is right, since it can be worded in many ways.";

// `text` is the answer or a call's arguments. The other two are the reply's fields for it.
export function confidenceList(text, { confidence = {}, alternatives = {} }) {
  const pointers = Object.keys(confidence);
  if (!pointers.length) return "";
  // The pointer "" stands for the whole answer, which may not be JSON.
  const found = "" in confidence ? new Map([["", text]]) : values(text);
  const rows = pointers.map((pointer) =>
    row(pointer, found.get(pointer), confidence[pointer], alternatives[pointer] ?? {}),
  );
  const titles = ["Field", "Value", "Confidence"].map((title) => element("th", "", title));
  const head = element("thead", "", element("tr", "", ...titles));
  const table = element("table", "confidence", head, element("tbody", "", ...rows));
  table.ariaLabel = "How sure the model was of each value";
  if (table.querySelector(".doubtful")) table.prepend(element("caption", "hint", NOTE));
  return table;
}

function row(pointer, value, confidence, alternatives) {
  const words = (pointer ? steps(pointer).join(".") : "Whole answer").split(/(?<=[._])/);
  const name = element("th", "", ...words.flatMap((word) => [word, element("wbr", "")]));
  name.scope = "row";
  const others = Object.entries(alternatives)
    .sort(([, a], [, b]) => b - a)
    .slice(0, MOST_ALTERNATIVES)
    .map(([option, chance]) => element("li", "", `or ${option}: ${percent(chance)}`));
  const isDoubtful = confidence < DOUBTFUL;
  const figure = element("span", "figure", percent(confidence));
  return element(
    "tr",
    isDoubtful ? "doubtful" : "",
    name,
    element("td", "", element("code", "", value), element("ul", "alternatives", ...others)),
    element("td", "", element("div", "meter", bar(confidence), figure), isDoubtful ? doubt() : ""),
  );
}

const doubt = () => element("span", "doubt", "Doubtful");
