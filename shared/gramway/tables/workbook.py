"""Read a sheet of an XLSX workbook. Numbers stay numbers, and dates become ISO 8601 text."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from gramway.errors import SetupError
from gramway.tables.grid import TOP, Line, find_header, grid_table, needs_met, not_blank
from gramway.tables.source import Source
from gramway.tables.table import Table, listed, same_name

# openpyxl warns of what it would lose in saving a workbook, such as charts. We only read.
warnings.filterwarnings("ignore", module="openpyxl")


def read_workbook(source: Source, needs: Sequence[str], sheet: str | None) -> Table:
    with _opened(source) as book:
        names = [each.title for each in book.worksheets]
        shown = [each.title for each in book.worksheets if each.sheet_state == "visible"]
    notes = []
    if sheet is not None:
        chosen = next((name for name in names if same_name(name, sheet)), None)
        if chosen is None:
            raise SetupError(f"{source.name} has no sheet {sheet!r}. It has {listed(names)}.")
    elif len(shown) == 1:
        chosen = shown[0]
    else:
        chosen = _sheet_with_the_table(source, shown, needs)
        notes.append(f"Of the sheets of {source.name}, {chosen!r} was read.")
    name = source.name if len(names) == 1 else f"{source.name}, sheet {chosen}"
    return grid_table(name, partial(_lines, source, chosen, name), needs, notes)


def _sheet_with_the_table(source: Source, names: list[str], needs: Sequence[str]) -> str:
    def fit(name: str) -> tuple[int, bool, bool]:
        top = list(islice(not_blank(_lines(source, name, f"{source.name}, sheet {name}")), TOP))
        if not top:
            return 0, False, False
        header = top[find_header(top, needs)]
        return needs_met(header, needs), header is not top[-1], header.filled > 1

    fits = {name: fit(name) for name in names}
    best = [name for name in names if fits[name] == max(fits.values())]
    if len(best) != 1:
        raise SetupError(
            f"The table in {source.name} could be on the sheet {listed(best, ' or ')}. "
            "Name one with --sheet."
        )
    return best[0]


@contextmanager
def _opened(source: Source, formulas: bool = False) -> Iterator[Any]:
    with source.open() as file:
        try:
            yield openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
        except (BadZipFile, LookupError, SyntaxError, ValueError) as error:
            raise SetupError(f"{source.name} is not a whole XLSX workbook: {error}") from None


def _rows(source: Source, name: str, formulas: bool) -> Iterator[tuple[int, Sequence[Any]]]:
    with _opened(source, formulas) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
        yield from enumerate(sheet.iter_rows(), 1)


def _lines(source: Source, sheet: str, name: str) -> Iterator[Line]:
    # openpyxl gives either formulas or their results. The second copy is opened only if a formula
    # is found.
    results = _rows(source, sheet, formulas=False)
    for number, cells in _rows(source, sheet, formulas=True):
        place = f"{name}, row {number}"
        if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
            cells = next(row for at, row in results if at == number)
            if any(cells[i].value is None and cells[i].data_type == "n" for i in formulas):
                raise SetupError(
                    f"{place}: a formula has no saved result. Open the workbook and save it again."
                )
        yield Line(place, [_value(cell) for cell in cells])


def _value(cell: Any) -> Any:
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value).replace("\r\n", "\n").strip()
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return str(value)
        # A zero-padded format, as for the postcode 00501.
        case int() if re.fullmatch("00+", cell.number_format):
            return str(value).zfill(len(cell.number_format))
    return value
