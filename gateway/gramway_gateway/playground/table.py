"""The two routes behind the playground's Table tab. They are no part of the public API.

The page has a CSV read here, asks the model about each row through /v1/chat/completions, and has
the answers laid out here. Both routes use the code of `gramway extract`, so the tables are alike.
"""

import asyncio
import io
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from litestar import post
from msgspec import Meta, Struct

from gramway.errors import Code, GramwayError, SetupError
from gramway.tables import Row, as_text
from gramway.tables.answer import Answer, parse_value
from gramway.tables.fields import fields_of
from gramway.tables.layout import Layout
from gramway.tables.source import Source, Text, guess_encoding
from gramway.tables.writing import write_csv
from gramway_gateway import wire
from gramway_gateway.allowance import counted_apart
from gramway_gateway.context import Gateway, HttpRequest

# static/csv.js states the first two to the user.
MAX_ROWS, MAX_BYTES, MAX_COLUMNS = 100, 250_000, 100
REVIEW_BELOW = 0.8  # The default of `gramway extract --review-below`.

_USE_EXTRACT = "The command `gramway extract` has no such limit."
_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(r'\s*\[?\s*\{\s*"')


class Input(Struct):
    text: str  # The file, decoded.
    columns: list[str]
    rows: list[list[str]]
    notes: list[str]


class Answered(Struct):
    """A row of the input, with what Chat Completions answered or else an error."""

    cells: list[str]
    content: str = "null"
    confidence: dict[str, float] = {}
    error: str = ""


class LayoutRequest(Struct):
    columns: Annotated[list[str], Meta(max_length=MAX_COLUMNS)]
    schema: str
    rows: Annotated[list[Answered], Meta(max_length=MAX_ROWS)]


class OutputRow(Struct):
    cells: list[str]
    doubtful: list[str]  # Names of columns.


class Output(Struct):
    columns: list[str]
    rows: list[OutputRow]
    csv: str


@post("/playground/table/read", status_code=200)
async def read(request: HttpRequest) -> Input:
    """The body is a CSV file, in any encoding."""
    async with _admitted(request):
        content = await request.body()
        if len(content) > MAX_BYTES:
            raise _too_large(f"The CSV is over {MAX_BYTES // 1000} kB.", "csv")
        try:
            return await asyncio.to_thread(_read, content)
        except SetupError as error:
            raise GramwayError(Code.INVALID_REQUEST, str(error), "csv") from None


@post("/playground/table/layout", status_code=200)
async def lay_out(request: HttpRequest) -> Output:
    async with _admitted(request):
        body, _ = await wire.read(request, LayoutRequest)
        if len(body.schema) > MAX_BYTES:
            raise _too_large(f"The schema is over {MAX_BYTES // 1000} kB.", "json_schema")
        return await asyncio.to_thread(_lay_out, body)


ROUTES = read, lay_out


@asynccontextmanager
async def _admitted(request: HttpRequest) -> AsyncIterator[None]:
    gateway = Gateway.of(request)
    with counted_apart(gateway.caller, "tables") as caller:
        async with gateway.client.admit(caller):
            yield


def _read(content: bytes) -> Input:
    from gramway.tables.delimited import read_delimited  # It would slow the gateway's start.

    if content.startswith(_WORKBOOK_SIGNATURES):
        raise SetupError("This is a workbook. Save it as CSV, or use `gramway extract`.")
    source = Source(Path("The CSV"), content)
    lines = Text(source, encoding := guess_encoding(source))
    text = "".join(lines)
    if _JSON_START.match(text):
        raise SetupError("This is JSON. Save it as CSV, or use `gramway extract`.")
    if len(text.encode()) > MAX_BYTES:  # The page sends this text from now on.
        raise _too_large(f"As UTF-8, the CSV is over {MAX_BYTES // 1000} kB.", "csv")
    table = read_delimited(lines, needs=_first_name(text))
    if len(table.columns) > MAX_COLUMNS:
        raise _too_large(f"The CSV has over {MAX_COLUMNS} columns.", "csv")
    rows = [list(row.cells.values()) for row in islice(table, MAX_ROWS + 1)]
    if not rows:
        raise SetupError("The CSV has no rows below its first line, which names the columns.")
    notes = [note.replace("at The CSV, ", "at ") for note in table.notes]
    if not encoding.lower().startswith(("utf", "ascii")):
        advice = "If letters look wrong, save it as UTF-8."
        notes.append(f"The file is not UTF-8, so it was read as {encoding}. {advice}")
    if len(rows) > MAX_ROWS:
        notes.append(f"Only the first {MAX_ROWS} rows are read. {_USE_EXTRACT}")
    return Input(text, table.columns, rows[:MAX_ROWS], notes)


def _first_name(text: str) -> list[str]:
    """The first column's name, if the first line looks like the header.

    The reader needs that hint when texts have commas and no quotes. It would take such a row for
    the header, since it has more cells, and the real header for a title.
    """
    from gramway.tables.delimited import SEPARATORS

    first, _, rest = text.lstrip().partition("\n")
    names = [name.strip(' "') for name in re.split(f"[{SEPARATORS}]", first)]
    # A title has a blank line after it, or only empty cells beside it.
    is_title = not rest.partition("\n")[0].strip() or (len(names) > 1 and not any(names[1:]))
    is_unclear = len(set(first) & set(SEPARATORS)) > 1 or names.count(names[0]) > 1
    return [] if is_title or is_unclear or not names[0] else names[:1]


def _lay_out(body: LayoutRequest) -> Output:
    fields = fields_of(_parsed(body.schema, "json_schema"), limit=MAX_COLUMNS + 1)
    if len(fields) > MAX_COLUMNS:
        raise _too_large(f"The schema has over {MAX_COLUMNS} fields.", "json_schema")
    layout = Layout(body.columns, fields, REVIEW_BELOW)
    rows = [_row(layout, body.columns, row) for row in body.rows]
    file = io.StringIO()
    write_csv(file, layout.columns, (row.cells for row in rows))
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    return Output(layout.columns, rows, f"\ufeff{file.getvalue()}")


def _row(layout: Layout, columns: list[str], row: Answered) -> OutputRow:
    if not len(row.cells) == len(columns) == len(set(columns)):
        raise GramwayError(Code.INVALID_REQUEST, "A row needs one cell for each column.", "rows")
    confidence = {pointer: round(chance, 3) for pointer, chance in row.confidence.items()}
    answer = Answer(_parsed(row.content, "rows"), confidence, row.error)
    values = layout.cells(Row("", dict(zip(columns, row.cells, strict=True))), answer)
    return OutputRow([as_text(value) for value in values], layout.review(answer))


def _parsed(text: str, field: str) -> Any:
    try:
        as_text(value := parse_value(text)).encode()  # Half a surrogate pair can't be sent back.
    except json.JSONDecodeError as error:
        message = f"This is not JSON, at line {error.lineno}, column {error.colno}: {error.msg}."
    except (ValueError, RecursionError):
        message = "This JSON is nested too deeply, or has a value that no table can hold."
    else:
        return value
    raise GramwayError(Code.INVALID_REQUEST, message, field)


def _too_large(what: str, field: str) -> GramwayError:
    return GramwayError(Code.LIMIT_EXCEEDED, f"{what} {_USE_EXTRACT}", field)
