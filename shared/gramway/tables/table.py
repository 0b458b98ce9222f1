"""A table, whatever file it came from."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gramway.errors import SetupError


class Row(NamedTuple):
    place: str  # For messages: "tickets.csv, line 7".
    # A JSON value for every column. An empty cell is "", and a key that a JSON row lacks is None.
    cells: dict[str, Any]


@dataclass(frozen=True)
class Table:
    """A table that is read lazily. Each iteration reads the file again, a row at a time."""

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    notes: list[str] = field(default_factory=list)  # What was guessed or skipped, for the user.
    # In a table of files, a row's image or PDF, if it has one.
    file_of: Callable[[Row], Path | None] | None = None

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def find(self, name: str) -> str | None:
        """The column with this name, ignoring case, spaces, hyphens and underscores."""
        if name in self.columns:
            return name
        found = [column for column in self.columns if same_name(column, name)]
        if len(found) > 1:
            raise SetupError(f"In {self.name}, {name!r} could be {listed(found, ' or ')}.")
        return found[0] if found else None

    def column(self, name: str) -> str:
        """Like `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            columns = listed(self.columns)
            raise SetupError(f"{self.name} has no column {name!r}. Its columns are {columns}.")
        return found


def same_name(one: str, other: str) -> bool:
    return _bare(one) == _bare(other)


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def listed(names: list[str], joint: str = ", ") -> str:
    return joint.join(map(repr, names))


def as_text(cell: Any) -> str:
    """A cell as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)
