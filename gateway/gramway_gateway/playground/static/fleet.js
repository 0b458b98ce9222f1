// Keep the workers, their queues and the choice of models up to date.

import { call, key, reason } from "./api.js";
import { bar, element, find, offer } from "./dom.js";
import { quote } from "./json.js";

const INTERVAL = 1000;
const TIMEOUT = 10000;

export function modelField() {
  const { value } = find("#model");
  return value ? [["model", quote(value)]] : [];
}

export async function watchFleet() {
  for (;;) {
    if (!document.hidden) await refresh();
    await new Promise((resolve) => setTimeout(resolve, INTERVAL));
  }
}

async function refresh() {
  let [fleet, notice] = [{ workers: [], waiting: {} }, ""];
  try {
    fleet = await (await call("v1/status", undefined, AbortSignal.timeout(TIMEOUT))).json();
    if (!fleet.workers.length) notice = "No worker is serving a model yet.";
  } catch (error) {
    const asked = key()
      ? "The gateway doesn't know this API key."
      : "This gateway needs an API key. Enter it above.";
    notice = error.code === "invalid_api_key" ? asked : reason(error);
  }
  if (find("#notice").textContent !== notice) {
    find("#notice").textContent = notice;
    if (!notice) find("#model").dispatchEvent(new Event("change")); // So that the editor checks again.
  }
  const embedders = fleet.workers.filter((each) => each.kinds.includes("embeddings")).map((each) => each.model);
  list(Object.keys(fleet.waiting).filter((name) => !embedders.includes(name)));
  find("#models").replaceChildren(...Object.keys(fleet.waiting).map((name) => model(name, fleet)));
}

// The list is touched only when it changes, since that closes it under the pointer.
function list(names) {
  const select = find("#model");
  const chosen = select.value;
  if (!names.length || quote(names) === quote([...select.options].map(({ value }) => value)))
    return;
  offer(select, names);
  if (names.includes(chosen)) select.value = chosen;
  else select.dispatchEvent(new Event("change"));
}

function model(name, { workers, waiting }) {
  const own = workers.filter((each) => each.model === name);
  const running = own.reduce((sum, each) => sum + each.jobs, 0);
  const queue = element("span", "queue", `${running} running · ${waiting[name]} waiting`);
  return element(
    "div",
    "model",
    element("div", "row", element("h3", "", name), queue),
    ...own.map(worker),
  );
}

function worker({ id, backend, device, weights, slots, slots_used, kv_tokens, kv_limit }) {
  const meter = (name, used, all) => {
    const text = `${name}: ${used.toLocaleString("en")} of ${all.toLocaleString("en")}`;
    return element("div", "faint", text, bar(used / all));
  };
  const ids = element("div", "faint", `worker ${id.slice(0, 8)} · weights ${weights}`);
  const about = element("div", "", `${backend} on ${device}`, ids);
  const meters = [
    meter("Slots", slots_used, slots),
    meter("KV tokens", kv_tokens, kv_limit),
  ];
  return element("div", "worker", about, ...meters);
}
