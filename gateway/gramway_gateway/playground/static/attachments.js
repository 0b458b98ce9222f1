// The images and PDFs that go with a request.

import { keep, recall } from "./database.js";
import { button, changed, element, find, say, stamp } from "./dom.js";
import { isTextOnly } from "./models.js";
import { remember } from "./store.js";

// As in the gateway, a file's first bytes say what it is, whatever its name.
const SIGNATURES = {
  "image/png": /^\x89PNG/,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/webp": /^RIFF[^]{4}WEBP/,
  "application/pdf": /%PDF-/,
};
const LARGEST = 100 * 2 ** 20; // A browser tab can't make a request of much more.
const PLACE = /^(?:messages\[0\]\.content|files)\[(\d+)\]/; // How an error names a file.

export class Attachments {
  element = stamp("attachments");
  #name;
  #files = [];
  #ready; // Resolves when every file that was given is in the list.
  #status = find("[role=status]", this.element);
  #small = find("[type=checkbox]", this.element);

  constructor(name) {
    this.#name = `${name}.files`;
    const picker = find("[type=file]", this.element);
    find("button", this.element).onclick = () => picker.click();
    picker.onchange = () => {
      this.add([...picker.files]);
      picker.value = ""; // So that the same file can be picked again.
    };
    remember(`${name}.small`, this.#small);
    this.#ready = recall(this.#name).then((files = []) => this.#show(files));
  }

  add(files) {
    changed(this.element); // Now, since a run that begins before they are read includes them.
    this.#ready = this.#ready.then(async () => {
      const read = await Promise.all(files.map(readable));
      this.#keep([...this.#files, ...read.filter((each) => each instanceof File)]);
      const faults = read.filter((each) => typeof each === "string");
      if (faults.length) say(this.#status, faults.join(" "), "error");
    });
  }

  async contents() {
    await this.#ready;
    const detail = this.#small.checked ? "low" : undefined;
    const content = async (file) => ({ isPdf: isPdf(file), url: await dataUrl(file), detail });
    return Promise.all(this.#files.map(content));
  }

  // If the error is about a file, gives its message with that file's name in it.
  blame({ param, message }) {
    const [place, index] = param.match(PLACE) ?? [];
    const file = this.#files[index];
    return file && message.replaceAll(place, () => `“${file.name}”`);
  }

  refresh() {
    const isUnseen = isTextOnly() && !this.#files.every(isPdf);
    const warning = "This model reads only text. Choose a model that can see, or remove the image.";
    say(this.#status, isUnseen ? warning : "", "error");
  }

  #keep(files) {
    this.#show(files);
    keep(this.#name, files).then((isSaved) => {
      if (!isSaved && files.length)
        say(this.#status, "The browser can't keep these for your next visit.");
    });
  }

  #show(files) {
    const list = find("ul", this.element);
    for (const image of list.querySelectorAll("img")) URL.revokeObjectURL(image.src);
    this.#files = files;
    list.replaceChildren(...files.map((file) => this.#item(file)));
    this.#small.parentElement.hidden = !files.length;
    this.refresh();
  }

  #item(file) {
    const preview = isPdf(file)
      ? element("span", "preview", "PDF")
      : Object.assign(element("img", "preview"), { src: URL.createObjectURL(file), alt: "" });
    const remove = button("✕", () => {
      this.#keep(this.#files.filter((each) => each !== file));
      changed(this.element);
      find("button", this.element).focus();
    });
    remove.ariaLabel = `Remove ${file.name}`;
    return element("li", "", preview, element("span", "name", file.name), remove);
  }
}

const isPdf = (file) => file.type === "application/pdf";

// A copy of the file with its true type, or a message that says why it can't be used.
async function readable(file) {
  if (file.size > LARGEST) return `“${file.name}” is over 100 MB.`;
  const bytes = await file.arrayBuffer().catch(() => undefined);
  if (!bytes) return `“${file.name}” can't be read. Is it a folder?`;
  const head = String.fromCharCode(...new Uint8Array(bytes.slice(0, 1024)));
  const type = Object.keys(SIGNATURES).find((each) => SIGNATURES[each].test(head));
  if (!type && /\.[ct]sv$/i.test(file.name)) return `Open “${file.name}” on the Table tab.`;
  if (!type) return `“${file.name}” is not a PNG, JPEG, WebP or PDF file.`;
  return new File([bytes], file.name, { type });
}

const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
