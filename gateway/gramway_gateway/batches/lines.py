"""Read a batch's input as people save it, and check each line by itself."""

import io
import json
from collections.abc import Iterator
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from gramway import malformed
from gramway.errors import Code, GramwayError
from gramway_gateway.batches.record import Problem, Row
from gramway_gateway.refusals import invalid, unsupported

_FIELDS = ("custom_id", "method", "url", "body")
# The fields that make a prompt, in the order in which a model reads them.
_PROMPT = (
    *("model", "tools", "previous_response_id", "instructions"),
    *("messages", "input", "prompt", "state"),
)
# The values of `stream` and `background` that mean off. They may be in quotes.
_OFF = (b"", b"null", b"false", b"0")
_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04")  # How gzip and zip files begin. XLSX is a zip file.

T = TypeVar("T")


class _Line(Struct):
    body: dict[str, Raw]
    method: str = "POST"
    url: str | None = None


class _Named(Struct):
    custom_id: str


def numbered(file: io.BufferedReader, longest: int) -> Iterator[tuple[int, bytes]]:
    """Yield each line's number and its stripped UTF-8. A line over `longest` is cut to one more."""
    if (start := file.peek(4)[:4]).startswith(_COMPRESSED):
        raise invalid("input_file_id", "names a compressed file or a workbook. Upload JSON Lines")
    encoding = json.detect_encoding(start)
    # A byte that isn't UTF-8 is kept, so that only its own line fails.
    text = io.TextIOWrapper(file, encoding, "surrogateescape")
    number = 0
    try:
        while line := text.readline(longest + 1):
            number, rest = number + 1, line
            while rest and not rest.endswith("\n"):
                rest = text.readline(longest)
            if len(line.removesuffix("\n")) <= longest:
                # Files that were concatenated may each start with a byte order mark.
                line = line.strip().lstrip("\ufeff")
            yield number, line.encode(errors="surrogateescape")
    except UnicodeError:
        message = f"The file begins as {encoding}, but is not that. Save it as UTF-8."
        raise GramwayError(Code.INVALID_REQUEST, message, "input_file_id") from None


def checked(number: int, line: bytes, endpoint: str, longest: int) -> tuple[Row, bytes]:
    """Parse a line into a row, and a sort key that groups rows whose prompts begin alike."""
    row = Row(number, None)
    try:
        if len(line) > longest:
            message = f"It is over {longest:,} bytes (--max-body-bytes)."
            raise GramwayError(Code.REQUEST_TOO_LARGE, message)
        row.custom_id = _custom_id(line)
        line = malformed.whole_characters(line)
        fields = _decode(line, dict[str, Raw])
        body = _body(line, fields, endpoint)
        model = body.get("model", Raw(b""))
        row.model = _decode(bytes(model), str) if bytes(model).startswith(b'"') else None
        row.body = bytes(fields["body"]).decode()
        return row, b"\0".join(body.get(name, b"") for name in _PROMPT)
    except GramwayError as error:
        row.problem = problem(error, number)
        return row, b""


def problem(error: GramwayError, line: int) -> Problem:
    return Problem(error.code.value, f"Line {line}: {error.message}", error.param, line)


def _custom_id(line: bytes) -> str:
    """The line's id. A lone surrogate is refused, since the id must come back unchanged."""
    whole = malformed.whole_characters(line)
    id = _decode(whole, _Named).custom_id
    if whole != line and "\ufffd" in id:
        raise invalid("custom_id", "holds half a surrogate pair")
    return id


def _body(line: bytes, fields: dict[str, Raw], endpoint: str) -> dict[str, Raw]:
    for name in fields:
        if name not in _FIELDS:
            raise invalid(name[:64], "is not one of a line's fields: custom_id, method, url, body")
    given = _decode(line, _Line)
    if given.method.upper() != "POST":
        raise invalid("method", "must be POST")
    if given.url not in (None, endpoint):
        raise invalid("url", f"must be the batch's endpoint, {endpoint}")
    for name in ("stream", "background"):
        if bytes(given.body.get(name, b"")).strip(b'"').lower() not in _OFF:
            raise unsupported(name, f"In a batch, {name}")
    return given.body


def _decode(line: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(line.decode(), type=kind)
    except msgspec.ValidationError as error:
        raise GramwayError(Code.INVALID_REQUEST, f"{str(error)[:500]}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        where, reason = malformed.explain(line, error)
        message = f"It is not JSON in UTF-8, at {where.removeprefix('line 1, ')}: {reason}."
        raise GramwayError(Code.INVALID_REQUEST, message) from None
    except RecursionError:
        raise GramwayError(Code.LIMIT_EXCEEDED, "Its JSON is nested too deeply.") from None
