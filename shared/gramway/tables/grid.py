"""Find the header and the rows in a grid of cells, from a CSV file or a worksheet."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from xlsxwriter.utility import xl_col_to_name

from gramway.errors import SetupError
from gramway.tables.table import Row, Table, as_text, listed, same_name

TOP = 100  # The header is looked for in this many rows.


class Line(NamedTuple):
    place: str
    cells: list[Any]

    @property
    def filled(self) -> int:
        return sum(cell != "" for cell in self.cells)


Lines = Callable[[], Iterator[Line]]


def not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if line.filled)


def needs_met(line: Line, needs: Sequence[str]) -> int:
    names = [as_text(cell) for cell in line.cells]
    return sum(any(same_name(name, need) for name in names) for need in needs)


def find_header(top: list[Line], needs: Sequence[str]) -> int:
    """The index of the header among the top lines.

    It is the line with the most of the column names in `needs`. If no line has any, it is the first
    that has at least the usual number of filled cells.
    """
    met = [needs_met(line, needs) for line in top]
    if any(met):
        # Prefer a line of several cells, since a one-cell title may match a column's name.
        return max(range(len(top)), key=lambda index: (met[index], top[index].filled > 1))
    # pandas leaves the header's first cell empty, so a line's first cell always counts.
    widths = [line.filled + (line.cells[0] == "") for line in top]
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (counts[width], width))
    return next(index for index, width in enumerate(widths) if width >= usual)


def grid_table(name: str, lines: Lines, needs: Sequence[str], notes: list[str]) -> Table:
    top = list(islice(not_blank(lines()), TOP))
    if not top:
        raise SetupError(f"{name} is empty.")
    start = find_header(top, needs)
    _check_is_header(top[start], top[:start])
    names = _column_names(top[start], top[start + 1 :], needs)
    if start:
        notes = [*notes, f"The header is at {top[start].place}. What is above it was skipped."]

    def rows() -> Iterator[Row]:
        for place, cells in islice(not_blank(lines()), start + 1, None):
            for index, cell in enumerate(cells):
                if cell != "" and index not in names:
                    raise SetupError(
                        f"{place}: {as_text(cell)[:40]!r} is in column {_letter(index)}, which has "
                        "no header. Give it one, or put quotes around text that has the separator."
                    )
            yield Row(place, {n: cells[i] if i < len(cells) else "" for i, n in names.items()})

    return Table(name, list(names.values()), rows, notes)


def _check_is_header(header: Line, above: list[Line]) -> None:
    """Refuse a header that has a full row above it, which would be skipped as if a title.

    That happens when a misspelt column name matches a data cell. A line of two cells is allowed,
    since a title often has lines such as "Date, 1 May".
    """
    if full := next((line for line in above if line.filled >= max(header.filled, 3)), None):
        names = listed([as_text(cell) for cell in full.cells if cell != ""])
        raise SetupError(
            f"The header could be at {full.place}, which has {names}, or at {header.place}. "
            "Use the names in the first, or delete the rows above the second."
        )


def _column_names(header: Line, below: list[Line], needs: Sequence[str]) -> dict[int, str]:
    """Column names by index. An unnamed column is named by its letter, or dropped if empty."""
    used = {index for line in below for index, cell in enumerate(line.cells) if cell != ""}
    names: dict[int, str] = {}
    taken: set[str | None] = set()
    for index, cell in enumerate(header.cells):
        name = as_text(cell)
        if name in taken and any(same_name(name, need) for need in needs):
            raise SetupError(f"{header.place}: two columns are called {name!r}. Rename one.")
        if name in taken:
            names[index] = f"{name} ({_letter(index)})"
        elif name or index in used:
            names[index] = name or f"column {_letter(index)}"
        taken.add(names.get(index))
    return names


def _letter(index: int) -> str:
    return str(xl_col_to_name(index))
