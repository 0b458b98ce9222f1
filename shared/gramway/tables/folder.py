"""Tables whose rows are files: a folder, one image or PDF, or a table that names its files."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gramway.attachments import is_image_or_pdf
from gramway.errors import SetupError
from gramway.tables.source import NotTextError, Source, Text
from gramway.tables.table import Row, Table, as_text, listed

_DOCUMENTS = {".rtf", ".svg"}  # Their bytes can pass for text.


def read_folder(folder: Path, encoding: str | None) -> Table:
    """A table with the columns `file` and `text`. Subfolders are read, and hidden files skipped."""
    is_text: dict[str, bool] = {}  # By file name. False for an image or a PDF.
    skipped: list[str] = []
    guesses: list[str] = []
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        if is_image_or_pdf(path):
            is_text[name.as_posix()] = False
        elif text := _text(path, encoding):
            is_text[name.as_posix()] = True
            guesses += text.notes
        else:
            skipped.append(name.as_posix())
    if not is_text:
        raise SetupError(
            f"{folder} has no text, PNG, JPEG, WebP or PDF files. Convert others to one of those."
        )
    notes = guesses[:3] + [f"{len(guesses) - 3} more files are not UTF-8."] * (len(guesses) > 3)
    if skipped:
        some = listed(sorted(skipped)[:3]) + ", ..." * (len(skipped) > 3)
        notes.append(f"Files that can't be read were skipped ({len(skipped)}): {some}")

    def rows() -> Iterator[Row]:
        for name in sorted(is_text):
            lines = Text(Source(folder / name), encoding) if is_text[name] else ()
            yield Row(str(folder / name), {"file": name, "text": "".join(lines).strip()})

    def file_of(row: Row) -> Path | None:
        return None if is_text[row.cells["file"]] else folder / row.cells["file"]

    return Table(str(folder), ["file", "text"], rows, notes, file_of)


def read_single_file(path: Path) -> Table:
    row = Row(str(path), {"file": path.name})
    return Table(str(path), ["file"], lambda: iter([row]), file_of=lambda _: path)


def naming_files(table: Table, column: str, folder: Path) -> Table:
    """Treat `column` as the path of each row's file. Relative paths start at `folder`."""
    column = table.column(column)

    def file_of(row: Row) -> Path | None:
        name = as_text(row.cells[column]).strip()
        if not name:
            return None
        if name.startswith("~/"):
            return Path.home() / name[2:]
        as_written = folder / name
        # A table that was made on Windows has backslashes.
        return as_written if os.path.lexists(as_written) else folder / name.replace("\\", "/")

    return replace(table, file_of=file_of)


def _text(path: Path, encoding: str | None) -> Text | None:
    if path.suffix.lower() in _DOCUMENTS:
        return None
    try:
        guessed = Text(source := Source(path), None)
    except NotTextError:
        return None
    return Text(source, encoding) if encoding else guessed
