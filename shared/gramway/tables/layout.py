"""The output's columns: the input's, then the fields, then confidence, review and error."""

from typing import Any

from gramway.tables.answer import Answer
from gramway.tables.fields import Field, steps
from gramway.tables.table import Row, same_name


class Layout:
    def __init__(self, columns: list[str], fields: list[Field], review_below: float) -> None:
        self.columns = list(columns)
        self.notes: list[str] = []
        self._review_below = review_below
        last = [self._add(name, "gramway") for name in ("confidence", "review", "error")]
        self._fields = {field: self._add(field.name, "extracted") for field in fields}
        self.columns = [*columns, *self._fields.values(), *last]

    def _add(self, wanted: str, prefix: str) -> str:
        name = wanted
        while any(same_name(name, column) for column in self.columns):
            name = f"{prefix}.{name}"
        if name != wanted:
            self.notes.append(f"The name {wanted!r} is taken, so the new column is {name!r}.")
        self.columns.append(name)
        return name

    def review(self, answer: Answer) -> list[str]:
        """The columns with a value whose confidence is below `review_below`."""
        doubts = (at for at, chance in answer.confidence.items() if chance < self._review_below)
        return list(dict.fromkeys(self.column_of(pointer) for pointer in doubts))

    def column_of(self, pointer: str) -> str:
        """The column that holds a value.

        A null in place of an object has none, so give its path.
        """
        path = steps(pointer)
        found = (name for field, name in self._fields.items() if field.holds(path))
        return next(found, ".".join(path) or "value")

    def cells(self, row: Row, answer: Answer) -> list[Any]:
        values = [field.value(answer.value) for field in self._fields]
        least = min(answer.confidence.values(), default=None)
        review = ", ".join(self.review(answer))
        return [*row.cells.values(), *values, least, review or None, answer.error or None]
