// Catch the files that are dropped or pasted anywhere on the page.

// `target()` gives what takes them, if the open tab takes any.
export function catchFiles(target) {
  const hasFiles = (transfer) => target() && transfer.types.includes("Files");
  const highlight = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event.dataTransfer)) return;
    event.preventDefault();
    highlight(true);
  });
  addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || highlight(false));
  const take = (event, transfer) => {
    highlight(false);
    if (!hasFiles(transfer)) return;
    event.preventDefault();
    event.stopPropagation(); // Or the editor would take the file as text.
    target().add([...transfer.files]);
  };
  addEventListener("drop", (event) => take(event, event.dataTransfer), true);
  const paste = (event) => {
    // Office programs copy text together with a picture of it.
    if (!event.clipboardData.types.includes("text/rtf")) take(event, event.clipboardData);
  };
  addEventListener("paste", paste, true);
}
