// Build the page's parts. A string always becomes text, and never markup.

export const find = (selector, within = document) => within.querySelector(selector);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export const button = (text, onclick) =>
  Object.assign(element("button", "", text), { type: "button", onclick });

// A copy of one of index.html's templates.
export const stamp = (id) => find(`template#${id}`).content.firstElementChild.cloneNode(true);

// Tells the form around `place` of an edit that a script made.
export const changed = (place) => place.dispatchEvent(new Event("input", { bubbles: true }));

export function say(place, text, tone = "") {
  if (place.textContent !== text) place.textContent = text; // Or screen readers would repeat it.
  for (const each of ["good", "error"]) place.classList.toggle(each, each === tone);
}

export function bar(share) {
  const fill = element("div", "");
  fill.style.width = `${100 * share}%`;
  return element("div", "bar", fill);
}

// The lines of a list that someone typed or pasted.
export const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export const duration = (ms) =>
  ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(2)} s`;
