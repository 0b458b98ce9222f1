// Show the workers and their queues, and say when the gateway or the chosen model is out of reach.

import { ask, reason } from "./api.js";
import { bar, element, find, say } from "./dom.js";
import { chosenModel, isServed, noteWorkers } from "./models.js";

const INTERVAL = 1000;
const TIMEOUT = 10000;

// `onRecovery` is called when whatever was wrong is over.
export async function watchFleet(onRecovery) {
  const notice = find("#notice");
  for (;;) {
    if (!document.hidden) {
      const [before, trouble] = [notice.textContent, await refresh()];
      say(notice, trouble, "error");
      if (before && !trouble) onRecovery();
    }
    await new Promise((resolve) => {
      setTimeout(resolve, INTERVAL);
      find("#key").oninput = resolve;
    });
  }
}

// Returns what is wrong, if anything is.
async function refresh() {
  let fleet;
  try {
    fleet = await ask("v1/status", undefined, AbortSignal.timeout(TIMEOUT));
  } catch (error) {
    find("#models").replaceChildren();
    return reason(error);
  }
  noteWorkers(fleet.workers);
  const models = element(
    "div",
    "",
    ...Object.keys(fleet.waiting).map((name) => model(name, fleet)),
  );
  // Drawing the same again would undo the user's selection of a name.
  if (models.textContent !== find("#models").textContent) find("#models").replaceChildren(models);
  const chosen = chosenModel();
  if (chosen) return isServed(chosen) ? "" : `No worker is serving ${chosen} at the moment.`;
  if (fleet.workers.length) return "None of the models that are served can be used on this tab.";
  return "No worker is serving a model yet. One may still be loading.";
}

function model(name, { workers, waiting }) {
  const own = workers.filter((each) => each.model === name);
  const running = own.reduce((sum, each) => sum + each.jobs, 0);
  const queue = element("span", "queue", `${running} running · ${waiting[name]} waiting`);
  const title = element("div", "row", element("h3", "", name), queue);
  return element("div", "model", title, ...own.map(worker));
}

function worker({ id, backend, device, weights, slots, slots_used, kv_tokens, kv_limit }) {
  const meter = (name, used, all) => {
    const text = `${name}: ${used.toLocaleString("en")} of ${all.toLocaleString("en")}`;
    return element("div", "faint", text, bar(used / all));
  };
  const ids = element("div", "faint", `worker ${id.slice(0, 8)} · weights ${weights}`);
  return element(
    "div",
    "worker",
    element("div", "", `${backend} on ${device}`, ids),
    meter("Answers at once", slots_used, slots),
    meter("Tokens in memory", kv_tokens, kv_limit),
  );
}
