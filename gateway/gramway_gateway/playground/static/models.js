// The list of models in the header. It offers those that can do what the open tab needs.

import { find } from "./dom.js";
import { quote } from "./json.js";
import { load, save } from "./store.js";

const select = find("#model");
const seen = new Map(); // By name, a worker of each model that was served since the page loaded.
let workers = [];
let need = "chat";
let wanted = load("model", ""); // The last one that the user picked.

select.addEventListener("input", () => save("model", (wanted = select.value)));

export const chosenModel = () => select.value;

export const modelField = () => (select.value ? [["model", quote(select.value)]] : []);

export const isServed = (name) => workers.some(({ model }) => model === name);

export const isTextOnly = () =>
  isServed(select.value) && !workers.some(({ model, sees }) => model === select.value && sees);

// `kind` is a kind of request, such as "chat".
export function needModelFor(kind) {
  need = kind;
  list({ isNewTab: true });
}

export function noteWorkers(latest) {
  workers = latest;
  for (const worker of workers) seen.set(worker.model, worker);
  list();
}

// The chosen model stays when its workers go, so that no request goes to another one unasked.
function list({ isNewTab = false } = {}) {
  const before = select.value;
  const names = [...seen.keys()]
    .filter((name) => seen.get(name).kinds.includes(need) && (isServed(name) || name === before))
    .sort();
  // Replacing the options would close the list under the pointer.
  if (quote(names) !== quote([...select.options].map(({ value }) => value))) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
    select.value = [before, ...names].find((name) => names.includes(name)) ?? "";
  }
  if ((isNewTab || !before) && names.includes(wanted)) select.value = wanted;
  select.disabled = !names.length;
  if (select.value !== before) select.dispatchEvent(new Event("change"));
}
