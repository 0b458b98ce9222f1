"""What the model reads of each row."""

import re
from collections.abc import Sequence

from gramway.errors import SetupError
from gramway.tables import Row, Table, as_text

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def names_in(template: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(template) if name]


def template_for(columns: Sequence[str]) -> str:
    """One column is read as it is, and several each after its name."""
    if len(columns) == 1:
        return f"{{{columns[0]}}}"
    return "\n".join(f"{name}: {{{name}}}" for name in columns)


class Prompt:
    def __init__(self, template: str | None, table: Table) -> None:
        self.template = template or template_for([_obvious_column(table)])
        names = names_in(self.template)
        if not names:
            raise SetupError("--prompt must name a column in braces, as in 'Ticket: {text}'.")
        if any('"' in name and table.find(name) is None for name in names):
            raise SetupError("In --prompt, braces name a column. For a brace itself, write two.")
        self.columns = {name: table.column(name) for name in names}

    def text(self, row: Row) -> str:
        """Empty if all the cells that it names are."""
        cells = {name: as_text(row.cells[column]) for name, column in self.columns.items()}
        if not any(cell.strip() for cell in cells.values()):
            return ""
        return _PLACEHOLDER.sub(lambda at: cells[at[1]] if at[1] else at[0][0], self.template)


def _obvious_column(table: Table) -> str:
    if len(table.columns) == 1 or table.columns == ["file", "text"]:
        return table.columns[-1]
    raise SetupError(
        "Say what the model should read, with --column NAME or --prompt. "
        f"The columns of {table.name} are {', '.join(map(repr, table.columns))}."
    )
