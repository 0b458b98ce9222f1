"""Compare the answers with columns of known values."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from gramway.cli.rows.prompts import Prompt
from gramway.errors import SetupError
from gramway.tables import Row, Table, as_text, same_name
from gramway.tables.answer import Answer
from gramway.tables.fields import Field, dig, steps

EVERY_FIELD = "*"
SHARES = (0.05, 0.1, 0.2)  # Report the errors caught by reviewing these shares of the values.
BAR = 20  # Characters.

_BOOLEANS = {"true": True, "yes": True, "y": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "n": False, "0": False}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_DAY = re.compile(r"(\d{4}-\d\d-\d\d)([t ]00:00:00)?")


class Truth:
    """`pairs` are as --truth takes them: FIELD=COLUMN, FIELD, or `EVERY_FIELD`."""

    def __init__(
        self, pairs: Sequence[str], table: Table, fields: list[Field], prompt: Prompt
    ) -> None:
        # For each field, its column, and its path inside that column's JSON.
        self._sources: dict[Field, tuple[str, tuple[str, ...]]] = {}
        for field in fields if EVERY_FIELD in pairs else ():
            if (found := _own_column(field, table)) and found[0] not in prompt.columns.values():
                self._sources[field] = found
        names = ", ".join(field.name for field in fields)
        for name, _, column in (pair.partition("=") for pair in pairs if pair != EVERY_FIELD):
            named = next((field for field in fields if same_name(field.name, name)), None)
            if named is None:
                raise SetupError(f"--truth: the schema has no field {name!r}. It has {names}.")
            self._sources[named] = table.column(column or name), ()
        if not self._sources:
            raise SetupError(
                f"No column of {table.name} has the name of a field ({names}). "
                "Pair them with --truth FIELD=COLUMN."
            )
        self._checked: Counter[Field] = Counter()
        self._right: Counter[Field] = Counter()
        # Counts by confidence. That is rounded, so these stay small however many rows there are.
        self._values: Counter[float] = Counter()
        self._errors: Counter[float] = Counter()

    def known(self, row: Row) -> dict[Field, Any]:
        """An empty cell means that the value is not known."""
        known = {}
        for field, (column, path) in self._sources.items():
            if (cell := dig(row.cells[column], path)) not in (None, ""):
                try:
                    known[field] = _known_value(cell, field)
                except ValueError as wanted:
                    fault = f"{cell!r} in the column {column!r} must be {wanted}"
                    raise SetupError(f"{row.place}: {fault}, as {field.name} is.") from None
        return known

    def add(self, row: Row, answer: Answer) -> None:
        for field, known in self.known(row).items():
            is_right = _plain(field.value(answer.value)) == _plain(known)
            own = (chance for at, chance in answer.confidence.items() if _rates(at, field))
            confidence = min(own, default=1.0)
            self._checked[field] += 1
            self._right[field] += is_right
            self._values[confidence] += 1
            self._errors[confidence] += not is_right

    def report(self) -> Iterator[str]:
        yield "\nAccuracy, in the rows that have an answer and a known value"
        width = max(len(field.name) for field in self._sources)
        for field in self._sources:
            yield f"  {field.name:{width}}  {_bar(self._right[field], self._checked[field])}"
        if errors := self._errors.total():
            yield "\nErrors caught by reviewing the least sure values"
            for share in SHARES:
                caught, limit = self._caught(share)
                yield f"  {share:3.0%}  {_bar(caught, errors)}  (confidence up to {limit:g})"

    def _caught(self, share: float) -> tuple[int, float]:
        """The errors in the least confident `share` of values, and the highest confidence there.

        If the cut falls among values of equal confidence, their errors are counted pro rata.
        """
        left, caught = max(1, round(share * self._values.total())), 0.0
        for confidence, count in sorted(self._values.items()):
            caught += self._errors[confidence] * min(left, count) / count
            if (left := left - count) <= 0:
                return round(caught), confidence
        raise AssertionError("A share is at most all of the values.")


def _own_column(field: Field, table: Table) -> tuple[str, tuple[str, ...]] | None:
    if column := table.find(field.name):
        return column, ()
    column = table.find(field.path[0]) if field.path else None  # It may hold a JSON object.
    return (column, field.path[1:]) if column else None


def _rates(pointer: str, field: Field) -> bool:
    """Whether the confidence at `pointer` applies to a field.

    It does if its value is in the field, or is a null in place of an object around the field.
    """
    path = steps(pointer)
    return field.holds(path) or path == field.path[: len(path)]


def _known_value(cell: Any, field: Field) -> Any:
    """A cell as a value of the field's type. The `ValueError` says what it should have been."""
    text = as_text(cell).strip().casefold()
    if text == "null":
        return None
    if field.kinds == {"boolean"}:
        if text not in _BOOLEANS:
            raise ValueError("true or false (or yes or no)")
        return _BOOLEANS[text]
    if field.kinds == {"date"}:
        if not (day := _DAY.fullmatch(text)):
            raise ValueError("a date such as 2026-03-31")
        return day[1]
    if field.kinds and field.kinds <= {"number", "integer"} and not _NUMBER.fullmatch(text):
        raise ValueError("a number such as 1234.5")
    if isinstance(cell, str) and field.kinds & {"array", "object"}:
        with suppress(ValueError):
            if isinstance(parsed := json.loads(cell), list | dict):
                return parsed
        return re.split(r"[,;|\n]", cell) if field.kinds == {"array"} else cell
    return cell


def _plain(value: Any) -> Any:
    """Normalise a value for comparison: ignore case, spacing, number format and list order."""
    if isinstance(value, list):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value) if value[key] is not None}
    text = " ".join(unicodedata.normalize("NFKC", as_text(value)).casefold().split())
    # Keep a code such as 007 as text.
    is_number = _NUMBER.fullmatch(text) and not re.match(r"0\d", text)
    return Decimal(text).normalize() if is_number and len(text) < 25 else text


def _bar(count: int, total: int) -> str:
    if not total:
        return "no known values"
    filled = round(BAR * count / total)
    return f"{'█' * filled}{'·' * (BAR - filled)} {count / total:4.0%}  {count:,} of {total:,}"
