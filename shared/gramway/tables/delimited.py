"""Read CSV, with commas, semicolons, tabs or bars between the cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from gramway.errors import SetupError
from gramway.tables.grid import TOP, Line, find_header, grid_table, needs_met, not_blank
from gramway.tables.source import Text
from gramway.tables.table import Table

SEPARATORS = ",;\t|"

csv.field_size_limit(2**31 - 1)  # A cell may hold a whole document.


def read_delimited(text: Text, needs: Sequence[str]) -> Table:
    # Excel takes a first line such as "sep=;" as the separator.
    declared = re.fullmatch(r"sep=(.)\s*", next(iter(text), ""))
    separator = declared[1] if declared else max(SEPARATORS, key=partial(_fit, text, needs))
    lines = partial(_lines, text, separator, skip=1 if declared else 0)
    return grid_table(text.name, lines, needs, text.notes)


def _fit(text: Text, needs: Sequence[str], separator: str) -> tuple[int, int, int]:
    """Score a separator by how table-like it makes the file. Titles and prose fool csv.Sniffer."""
    top: list[Line] = []
    with suppress(SetupError):
        top.extend(islice(not_blank(_lines(text, separator, strict=False)), TOP))
    if not top:
        return 0, 0, 0
    header = top[find_header(top, needs)]
    width = len(header.cells)
    regular = sum(len(line.cells) == width for line in top)
    # A separator that isn't in the file gives a perfectly regular table of one column. So one
    # column counts as regular only if its header is a name that the caller needs.
    met = needs_met(header, needs)
    return met, regular if width > 1 or met else 0, width


def _lines(text: Text, separator: str, skip: int = 0, strict: bool = True) -> Iterator[Line]:
    lines = (re.sub(r'" +$', '"', line) for line in islice(text, skip, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    while True:
        place = f"{text.name}, line {skip + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            raise SetupError(
                f"{place}: a cell starts with a quote and doesn't end with one. "
                'Inside quotes, a quote is written twice: "a ""b"" c".'
            ) from None
        yield Line(place, [cell.strip() for cell in cells])
