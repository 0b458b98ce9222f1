// Keep values in the browser between visits. Storage may be blocked, full or damaged, and none of
// that may break the page.

// A release that changes what a stored value means must raise this number, and read the old one.
const PREFIX = "gramway.1.";

// `area` is "localStorage" or "sessionStorage". Even naming one throws if the browser blocks it.
export function read(area, key) {
  try {
    return window[area].getItem(key);
  } catch {
    return null;
  }
}

// Returns whether it worked. A `text` of null removes the key.
export function write(area, key, text) {
  try {
    if (text === null) window[area].removeItem(key);
    else window[area].setItem(key, text);
    return true;
  } catch {
    return false;
  }
}

// What all of the browser's tabs share, as text.
export const shared = {
  get: (name) => read("localStorage", PREFIX + name),
  set: (name, text) => write("localStorage", PREFIX + name, text),
  names(start) {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + start));
      return keys.map((key) => key.slice(PREFIX.length));
    } catch {
      return [];
    }
  },
};

// A setting. Each browser tab keeps its own, and a new tab begins with the latest.
export const load = (name, fallback) =>
  parsed(read("sessionStorage", PREFIX + name) ?? shared.get(name), fallback);

export function save(name, value) {
  write("sessionStorage", PREFIX + name, JSON.stringify(value));
  shared.set(name, JSON.stringify(value));
}

// Makes an <input> or a <select> keep its value.
export function remember(name, input) {
  const property = input.type === "checkbox" ? "checked" : "value";
  const initial = input[property];
  input[property] = load(name, initial);
  if (input.selectedIndex === -1 || !input.checkValidity()) input[property] = initial;
  input.addEventListener("input", () => save(name, input[property]));
}

export function parsed(text, shape) {
  try {
    return shaped(JSON.parse(text), shape);
  } catch {
    return shape;
  }
}

// `value`, with each part that is missing or of the wrong type taken from `shape`. An array's items
// take the shape of its first.
export function shaped(value, shape) {
  if (Array.isArray(shape)) {
    return Array.isArray(value) ? value.map((item) => shaped(item, shape[0])) : shape;
  }
  if (typeof shape !== "object") return typeof value === typeof shape ? value : shape;
  const members = Object.entries(shape).map(([key, part]) => [key, shaped(value?.[key], part)]);
  return Object.fromEntries(members);
}
