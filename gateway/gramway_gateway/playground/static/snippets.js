// Copy a request as curl or as Python. The code names the key's variable, and never holds the key.

import { key, reason } from "./api.js";
import { button, element, find } from "./dom.js";
import { indented, object, python, quote } from "./json.js";

// `fields()` gives the request's names and JSON values, and `program(fields)` its Python.
export function copyButtons({ path, fields, program }) {
  const copier = (language, write) =>
    button(`Copy as ${language}`, async () => {
      try {
        await copy(write(await fields()));
      } catch (error) {
        show("The request can't be copied", reason(error));
      }
    });
  const curlButton = copier("curl", (given) => curl(path, object(given)));
  return element("div", "copy", curlButton, copier("Python", program));
}

// A Python program that calls an SDK. `base` is the path that its client wants.
export function sdkCall({ module, client, base, options = "", method, fields, printed }) {
  const lines = fields.map(([name, json]) => `${name}=${python(json)},`);
  const apiKey = key() ? 'os.environ["GRAMWAY_API_KEY"]' : '"unused"';
  return `${key() ? "import os\n\n" : ""}from ${module} import ${client}

client = ${client}(base_url=${quote(address(base))}, api_key=${apiKey}${options})
reply = client.${method}(
    ${indented(lines.join("\n"), "    ")}
)
print(${printed})
`;
}

const address = (path) => new URL(path, location.href).href.replace(/\/$/, "");

const shell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

// The body goes on standard input, since an image would make it too long for an argument.
function curl(path, body) {
  const lines = [`curl ${shell(address(path))}`, "-H 'content-type: application/json'"];
  if (key()) lines.push('-H "authorization: Bearer $GRAMWAY_API_KEY"');
  return `${[...lines, "--data-binary @- <<'END'"].join(" \\\n  ")}\n${body}\nEND\n`;
}

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code);
    show("Copied to the clipboard", code.replace(/(?<=;base64,[\w+/]{24})[\w+/=]+/g, "…"));
  } catch {
    // Browsers give the clipboard only to HTTPS and localhost.
    show("Press Ctrl+C to copy", code);
    getSelection().selectAllChildren(find("#snippet pre"));
  }
}

function show(title, text) {
  find("#snippet-title").textContent = title;
  find("#snippet pre").textContent = text;
  find("#snippet").showModal();
}
