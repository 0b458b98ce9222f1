"""Choose the reader for a file."""

from collections.abc import Sequence
from pathlib import Path

from gramway.attachments import SUFFIXES, is_image_or_pdf
from gramway.errors import SetupError
from gramway.tables.folder import naming_files, read_folder, read_single_file
from gramway.tables.json_lines import read_json_lines
from gramway.tables.source import Source, Text
from gramway.tables.table import Table

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_table(
    path: Path,
    *,
    needs: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    file_column: str | None = None,
) -> Table:
    """Open a CSV, XLSX or JSON Lines file, a folder of files, or one image or PDF.

    `needs` are column names that the caller expects. They help to find the header, the separator
    and the sheet, and it isn't an error here if some are missing. `file_column` is a column with
    the path of each row's image or PDF.

    Every error is a `SetupError`. One in a row may not be raised until iteration reaches it.
    """
    if path.is_dir() or is_single_file(path):
        if file_column:
            raise SetupError(f"--file-column is for a table that names files, and {path} is none.")
        return read_folder(path, encoding) if path.is_dir() else read_single_file(path)
    if not file_column:
        return _read_file(path, needs, sheet, encoding)
    table = _read_file(path, [*needs, file_column], sheet, encoding)
    return naming_files(table, file_column, path.parent if path.is_file() else Path())


def is_single_file(path: Path) -> bool:
    """Whether it is an image or a PDF. A pipe never counts, since peeking would consume it."""
    return path.is_file() and path.suffix.lower() in ("", *SUFFIXES) and is_image_or_pdf(path)


def _read_file(path: Path, needs: Sequence[str], sheet: str | None, encoding: str | None) -> Table:
    # These load openpyxl and XlsxWriter, which would slow the start of every command.
    from gramway.tables.delimited import read_delimited
    from gramway.tables.workbook import read_workbook

    source = Source(path)
    with source.open() as file:
        signature = file.read(4)
    if signature == _ZIP:
        return read_workbook(source, needs, sheet)
    if signature == _OLD_OFFICE:
        raise SetupError(f"{path} is an old XLS file, or has a password. Save it as plain XLSX.")
    text = Text(source, encoding)
    if _is_json(source.suffix, text):
        return read_json_lines(text)
    return read_delimited(text, needs)


def _is_json(suffix: str, text: Text) -> bool:
    if suffix in (".csv", ".tsv"):
        return False
    first = next((line.strip() for line in text if line.strip()), "")
    return suffix in (".json", ".jsonl", ".ndjson") or first.startswith(("{", "["))
