"""Drive the playground's code editor in Playwright. `editor` is the locator of its element."""


def write(editor, text):
    """Replace the text as a user does, by selecting it all and pasting."""
    field = editor.locator("textarea")
    field.press("ControlOrMeta+a")
    if not text:
        field.press("Delete")
        return
    paste = """(field, text) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text/plain", text);
      field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
    }"""
    field.evaluate(paste, text)


def text_of(editor):
    return editor.evaluate("element => ace.edit(element).getValue()")


def marked(editor):
    """The text that is marked as an error, or None. It doesn't wait for a mark to come."""
    return editor.evaluate("""element => {
      const { session } = ace.edit(element);
      const mark = Object.values(session.getMarkers()).find(({ clazz }) => clazz === "code-error");
      return mark && session.getTextRange(mark.range);
    }""")
