"""Read JSON Lines. The file may instead be an array of rows, or rows that span several lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gramway.errors import SetupError
from gramway.tables.source import Text
from gramway.tables.table import Row, Table

_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes NaN for no value.
_NOT_SPACE = re.compile(r"\S")


def read_json_lines(text: Text) -> Table:
    columns = list({key: None for row in _objects(text) for key in row.cells})
    if not columns:
        raise SetupError(f"{text.name} has no rows.")

    def rows() -> Iterator[Row]:
        for place, cells in _objects(text):
            yield Row(place, {column: cells.get(column) for column in columns})

    return Table(text.name, columns, rows, text.notes)


def _objects(text: Text) -> Iterator[Row]:
    for place, value in _values(text):
        if not isinstance(value, dict):
            raise SetupError(f'{place}: a row must be a JSON object, such as {{"text": "..."}}.')
        yield Row(place, value)


def _values(text: Text) -> Iterator[tuple[str, Any]]:
    first = next((line.strip() for line in text if line.strip()), "")
    one_a_line = first.startswith("{") and first.endswith("}")
    for number, piece in enumerate(text if one_a_line else ["".join(text)], 1):
        for line, value in _decode(piece, text.name, number):
            if isinstance(value, list) and not one_a_line:
                yield from ((f"{text.name}, row {n}", row) for n, row in enumerate(value, 1))
            else:
                yield f"{text.name}, line {line}", value


def _decode(piece: str, name: str, line: int) -> Iterator[tuple[int, Any]]:
    """Each value in a piece of the file that starts at `line`, with the line that it starts on."""
    piece, start, end = piece.rstrip(), 0, 0
    while found := _NOT_SPACE.search(piece, end):
        line += piece.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(piece, start)
        except json.JSONDecodeError as error:
            line += piece.count("\n", start, error.pos)
            fault = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise SetupError(f"{name}, line {line}: this is not JSON. {fault}.") from None
        except (RecursionError, ValueError):
            raise SetupError(f"{name}, line {line}: a value is too deep or too long.") from None
        yield line, value
