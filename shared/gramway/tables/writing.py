"""Write a table as CSV, XLSX or JSON Lines, a row at a time. No text is written as a formula."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from gramway.errors import SetupError
from gramway.tables.table import as_text

Rows = Iterable[Sequence[Any]]

SHEET_ROWS, CELL_LENGTH = 1_048_575, 32_767  # Excel's limits, below the header.

# A spreadsheet treats a cell that starts with - + = or @ as a formula, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+][\d.,]*(e[-+]?\d+)?%?\Z)\s*[-+=@]", re.IGNORECASE)
_DATE = re.compile(r"(19\d\d|[2-9]\d\d\d)-\d\d-\d\d(T\d\d:\d\d:\d\d)?")
# How to encode a lone surrogate, which JSON can hold and UTF-8 can't.
_ERRORS = "backslashreplace"


def check_writable(path: Path, rows: int = 0) -> None:
    """Raise now what `write_table` would raise after the work is done."""
    if path.suffix.lower() not in _WRITERS:
        raise SetupError(f"The name {path} must end in one of {', '.join(_WRITERS)}.")
    if path.suffix.lower() == ".xlsx" and rows > SHEET_ROWS:
        raise SetupError(f"A sheet holds {SHEET_ROWS:,} rows, not {rows:,}. Write a CSV file.")


def write_table(path: Path, columns: Sequence[str], rows: Rows) -> list[str]:
    """Write JSON values in the format that the suffix names. Returns notes for the user."""
    check_writable(path)
    return _WRITERS[path.suffix.lower()](path, columns, rows)


def write_csv(file: TextIO, columns: Sequence[str], rows: Rows, separator: str = ",") -> None:
    writer = csv.writer(file, delimiter=separator)
    for row in chain([columns], rows):
        writer.writerow(f"'{t}" if _FORMULA.match(t) else t for t in map(as_text, row))


def _delimited(separator: str, path: Path, columns: Sequence[str], rows: Rows) -> list[str]:
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with path.open("w", encoding="utf-8-sig", errors=_ERRORS, newline="") as file:
        write_csv(file, columns, rows, separator)
    return []


def _json_lines(path: Path, columns: Sequence[str], rows: Rows) -> list[str]:
    with path.open("w", encoding="utf-8", errors=_ERRORS) as file:
        for row in rows:
            print(json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False), file=file)
    return []


def _workbook(path: Path, columns: Sequence[str], rows: Rows) -> list[str]:
    import xlsxwriter

    cut = number = 0
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        day = book.add_format({"num_format": "yyyy-mm-dd"})
        moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(columns) - 1, 20)
        sheet.set_row(0, None, bold)
        for number, row in enumerate(chain([columns], rows)):
            for index, cell in enumerate(row):
                match value := _for_excel(cell):
                    case "":
                        pass
                    case str() if value.startswith("<r>") and value.endswith("</r>"):
                        # XlsxWriter would take this for rich-text XML, so write it in pieces.
                        sheet.write_rich_string(number, index, "<", "r", value[2:CELL_LENGTH])
                    case str():
                        sheet.write_string(number, index, value[:CELL_LENGTH])
                    case date():
                        style = moment if isinstance(value, datetime) else day
                        sheet.write_datetime(number, index, value, style)
                    case _:
                        sheet.write(number, index, value)
                cut += isinstance(value, str) and len(value) > CELL_LENGTH
        sheet.autofilter(0, 0, number, len(columns) - 1)
    return [f"Cells cut to Excel's limit of {CELL_LENGTH:,} characters: {cut}."] if cut else []


def _for_excel(cell: Any) -> str | float | date:
    if isinstance(cell, int | float) and abs(cell) < 1e15:  # Excel keeps 15 digits.
        return cell
    text = as_text(cell)
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            return (datetime if "T" in text else date).fromisoformat(text)
    return text.encode(errors=_ERRORS).decode()


_WRITERS: dict[str, Callable[[Path, Sequence[str], Rows], list[str]]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".xlsx": _workbook,
    ".jsonl": _json_lines,
}
