// Work on JSON as text. Parsing it would round long numbers, and reorder or merge keys.

// A string may lack its closing quote, as in an answer that was cut short.
const TOKEN = /"(?:[^"\\]|\\.)*"?|[{}[\],:]|[^ \t\r\n{}[\],:"]+/g;
const PUNCTUATION = /^[{}[\],:]$/;
const PYTHON = { true: "True", false: "False", null: "None" };

export const quote = (value) => JSON.stringify(value);

export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

export const indented = (text, by) => text.replaceAll("\n", `\n${by}`);

// An object, from its keys and the JSON of each value.
export function object(fields) {
  const lines = fields.map(([name, value]) => `\n  ${quote(name)}: ${indented(value, "  ")}`);
  return `{${lines.join(",")}\n}`;
}

// The same value as Python's source. Python reads "\/" and escaped surrogate pairs differently.
export const python = (text) =>
  text.replace(TOKEN, (token) =>
    token[0] === '"' ? quote(JSON.parse(token)) : (PYTHON[token] ?? token),
  );

// The text with the spacing that Gramway writes, and for each of its offsets the one in `text`.
export function respaced(text) {
  let [spaced, before] = ["", "["];
  const origins = [];
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    const wouldMerge = !PUNCTUATION.test(before) && !PUNCTUATION.test(token);
    const gap = before === "," || before === ":" || wouldMerge ? " " : "";
    if (gap) origins.push(index);
    for (let at = 0; at < token.length; at += 1) origins.push(index + at);
    spaced += gap + token;
    before = token;
  }
  return [spaced, origins];
}

// By JSON pointer, as in "#/a/0", the range of each member's key and of each item's first token.
export const places = (text) =>
  new Map([...walk(text)].map(({ pointer, range }) => [`#${pointer}`, range]));

// By JSON pointer, as in "/a/0", the first token of each value. For a scalar that is all of it.
export const values = (text) =>
  new Map([...walk(text)].map(({ pointer, token }) => [pointer, token]));

// The keys and indices in a JSON pointer.
export const steps = (pointer) =>
  pointer
    .split("/")
    .slice(1)
    .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

function* walk(text) {
  const open = [];
  let key; // The token of the key whose value comes next.
  for (const match of text.matchAll(TOKEN)) {
    const [token] = match;
    const parent = open.at(-1);
    if (token === "," || token === ":") continue;
    if (token === "]" || token === "}") {
      open.pop();
    } else if (parent && !parent.isArray && !key) {
      key = match;
    } else {
      const step = key ? JSON.parse(key[0]) : `${parent && parent.items++}`;
      const escaped = step.replaceAll("~", "~0").replaceAll("/", "~1");
      const pointer = parent ? `${parent.pointer}/${escaped}` : "";
      const { 0: named, index } = key ?? match;
      yield { pointer, token, range: [index, index + named.length] };
      if (token === "[" || token === "{") open.push({ pointer, isArray: token === "[", items: 0 });
      key = undefined;
    }
  }
}
