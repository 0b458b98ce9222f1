"""Read a folder of text files, as a row for each."""

from collections.abc import Iterator
from pathlib import Path

from gramway.errors import SetupError
from gramway.tables.source import NotTextError, Source, Text
from gramway.tables.table import Row, Table, listed

_DOCUMENTS = {".pdf", ".rtf", ".svg"}  # Their bytes can pass for text.


def read_folder(folder: Path, encoding: str | None) -> Table:
    """Its columns are `file` and `text`. Folders inside it are read too, and hidden files not."""
    names: list[str] = []
    skipped: list[str] = []
    guesses: list[str] = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            text = _text(path, encoding)
            (names if text else skipped).append(name.as_posix())
            guesses += text.notes if text else []
    if not names:
        raise SetupError(f"{folder} has no text files. Convert PDF or Word files to text first.")
    names.sort()
    notes = guesses[:3] + [f"{len(guesses) - 3} more files are not UTF-8."] * (len(guesses) > 3)
    if skipped:
        some = listed(sorted(skipped)[:3]) + ", ..." * (len(skipped) > 3)
        notes.append(f"Files that are not text were skipped ({len(skipped)}): {some}")

    def rows() -> Iterator[Row]:
        for name in names:
            text = Text(Source(folder / name), encoding)
            yield Row(text.name, {"file": name, "text": "".join(text).strip()})

    return Table(str(folder), ["file", "text"], rows, notes)


def _text(path: Path, encoding: str | None) -> Text | None:
    if path.suffix.lower() in _DOCUMENTS:
        return None
    try:
        guessed = Text(source := Source(path), None)
    except NotTextError:
        return None
    return Text(source, encoding) if encoding else guessed
