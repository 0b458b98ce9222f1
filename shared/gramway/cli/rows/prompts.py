"""What the model reads of each row."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gramway.attachments import SUFFIXES
from gramway.errors import SetupError
from gramway.tables import Row, Table, as_text

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


class Reading(NamedTuple):
    text: str
    file: Path | None = None  # An image or a PDF, which is shown before the text.


def names_in(template: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template) if name]


def template_for(columns: Sequence[str]) -> str:
    """The default prompt: one column's cell alone, or a "name: cell" line for each of several."""
    if len(columns) == 1:
        return f"{{{columns[0]}}}"
    return "\n".join(f"{name}: {{{name}}}" for name in columns)


class Prompt:
    def __init__(self, template: str | None, table: Table) -> None:
        self._table = table
        self.template = template or _obvious_template(table)
        if template and not names_in(template):
            if not table.file_of:
                raise SetupError("--prompt must name a column in braces, as in 'Ticket: {text}'.")
            # The prompt is about each row's file. A folder's text files are in a column, so add it.
            self.template = f"{template}\n\n{_obvious_template(table)}".rstrip()
        names = names_in(self.template)
        if any('"' in name and table.find(name) is None for name in names):
            raise SetupError("In --prompt, braces name a column. For a brace itself, write two.")
        self.columns = {name: table.column(name) for name in names}

    def reading(self, row: Row) -> Reading:
        """What the model reads for a row.

        It is empty if there is no file and the cells are blank.
        """
        cells = {name: as_text(row.cells[column]) for name, column in self.columns.items()}
        text = _PLACEHOLDER.sub(lambda at: cells[at[1]] if at[1] else at[0][0], self.template)
        if self._table.file_of and (file := self._table.file_of(row)):
            return Reading(text.strip(), file)
        return Reading(text if any(cell.strip() for cell in cells.values()) else "")

    def notes(self) -> list[str]:
        """Warn of columns that hold file names. The model would invent the files' contents."""
        if self._table.file_of or not (first := next(iter(self._table), None)):
            return []
        return [
            f"The column {column!r} is read as text. To read the files that it names, give it as "
            "--file-column."
            for column in self.columns.values()
            if as_text(first.cells[column]).lower().endswith(SUFFIXES)
        ]


def _obvious_template(table: Table) -> str:
    if table.columns == ["file", "text"]:
        return "{text}"
    if table.file_of:
        return ""
    if len(table.columns) == 1:
        return template_for(table.columns)
    raise SetupError(
        "Say what the model should read, with --column NAME, --prompt or --file-column NAME. "
        f"The columns of {table.name} are {', '.join(map(repr, table.columns))}."
    )
