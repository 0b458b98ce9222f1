"""Read JSON Lines. The file may instead be an array of rows, or rows that span several lines."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from gramway.errors import SetupError
from gramway.tables.source import Text
from gramway.tables.table import Row, Table

# Read NaN as null, since Python writes it for no value.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")
_NEXT_ITEM = re.compile(r"[\s,]*")


class JsonRow(NamedTuple):
    place: str
    cells: dict[str, Any]
    text: str  # The row as written, which keeps repeated keys and every digit of a number.


def read_json_lines(text: Text) -> Table:
    columns = list({key: None for row in json_rows(text) for key in row.cells})
    if not columns:
        raise SetupError(f"{text.name} has no rows.")

    def rows() -> Iterator[Row]:
        for place, cells, _ in json_rows(text):
            yield Row(place, {column: cells.get(column) for column in columns})

    return Table(text.name, columns, rows, text.notes)


def json_rows(text: Text) -> Iterator[JsonRow]:
    for place, value, written in _values(text):
        if not isinstance(value, dict):
            raise SetupError(f'{place}: a row must be a JSON object, such as {{"text": "..."}}.')
        yield JsonRow(place, value, written)


def _values(text: Text) -> Iterator[tuple[str, Any, str]]:
    one_a_line = _has_one_on_each_line(text)
    for number, piece in enumerate(text if one_a_line else ["".join(text)], 1):
        for line, value, written in _decode(piece, text.name, number):
            if isinstance(value, list) and not one_a_line:
                for row, (item, own) in enumerate(_items(written), 1):
                    yield f"{text.name}, row {row}", item, own
            else:
                yield f"{text.name}, line {line}", value, written


def _has_one_on_each_line(text: Text) -> bool:
    """Whether it is JSON Lines. Two lines are tried, since one of them may be broken."""
    first, second, *_ = *islice(filter(str.strip, text), 2), "", ""
    if not first.lstrip().startswith("{"):
        return False
    return _is_json(first) or (second.startswith("{") and not _is_json("".join(text)))


def _is_json(piece: str) -> bool:
    try:
        return sum(1 for _ in _decode(piece, "", 1)) > 0
    except SetupError:
        return False


def _items(array: str) -> Iterator[tuple[Any, str]]:
    """The items of a valid array, each with its text."""
    end = 1
    while (gap := _NEXT_ITEM.match(array, end)) and array[gap.end()] != "]":
        item, end = _DECODER.raw_decode(array, gap.end())
        yield item, array[gap.end() : end]


def _decode(piece: str, name: str, line: int) -> Iterator[tuple[int, Any, str]]:
    """Yield (line number, value, text) for each JSON value in a piece that starts at `line`."""
    piece, start, end = piece.rstrip(), 0, 0
    while found := _NOT_SPACE.search(piece, end):
        line += piece.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(piece, start)
        except json.JSONDecodeError as error:
            line += piece.count("\n", start, error.pos)
            place, fault = f"line {line}, column {error.colno}", error.msg.removesuffix(" at")
            raise SetupError(f"{name}, {place}: this is not JSON. {fault}.") from None
        except (RecursionError, ValueError):
            raise SetupError(f"{name}, line {line}: a value is too deep or too long.") from None
        yield line, value, piece[start:end]
