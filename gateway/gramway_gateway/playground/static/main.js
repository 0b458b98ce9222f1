// Join the tabs to the header and the keyboard.

import { Decide } from "./decide.js";
import { find } from "./dom.js";
import { catchFiles } from "./dropping.js";
import { watchFleet } from "./fleet.js";
import { Generate } from "./generate.js";
import { needModelFor } from "./models.js";
import { load, read, save, write } from "./store.js";
import { Table } from "./table.js";
import { Tools } from "./tools.js";
import { View } from "./view.js";

// Each key is also the id of the tab's element, and the value of its button.
const TASKS = { generate: Generate, tools: Tools, decide: Decide, table: Table };

const views = Object.entries(TASKS).map(([id, Task]) => {
  const root = find(`#${id}`);
  const view = new View(root, new Task(root, (work) => view.run(work)));
  return view;
});
let current;

function open(id) {
  current = views.find(({ root }) => root.id === id) ?? views[0];
  for (const view of views) view.root.hidden = view !== current;
  find(`#tabs [value=${current.root.id}]`).checked = true;
  save("tab", current.root.id);
  needModelFor(current.task.needs);
  refresh();
}

const refresh = () => current.task.refresh?.();

function outdate() {
  for (const view of views) view.outdate();
}

find("#tabs").onchange = ({ target }) => open(target.value);
find("#model").addEventListener("input", outdate);
find("#model").addEventListener("change", refresh);

// The key lasts only as long as the browser's tab does.
find("#key").value = read("sessionStorage", "key") ?? "";
find("#key").addEventListener("input", ({ target }) => {
  write("sessionStorage", "key", target.value);
  outdate();
  refresh();
});

addEventListener("keydown", (event) => {
  if (find("#snippet").open || event.isComposing) return;
  if (event.key === "Escape") current.stop();
  if (event.key !== "Enter") return;
  if (event.repeat && event.target.matches("button, input")) event.preventDefault();
  if (event.ctrlKey || event.metaKey) {
    event.preventDefault();
    if (!event.repeat)
      (event.target.closest(".turn:has(> button)") ?? current.form).requestSubmit();
  }
});

// A double click is one click. The second could run again, or remove the question that has just
// moved under the pointer.
function dropSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", dropSecondClick, true);

open(load("tab", ""));
catchFiles(() => current.task.attachments);
watchFleet(() => {
  for (const view of views) view.recover();
  refresh();
});
