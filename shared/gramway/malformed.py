"""Say where a text stops being JSON, by line and column. Mend the one slip that has a cure."""

import re
from typing import Any

import msgspec

_BYTE = re.compile(r" \(byte (\d+)\)$")
# Escapes are passed over whole. The group is half a surrogate pair that stands alone.
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


class JsonError(ValueError):
    """Its message begins with the line and the column, so that it can follow a file's name."""


def decode(text: str, kind: Any = Any, first_line: int = 1) -> Any:
    """JSON as the given type. `first_line` is where the text begins in its file."""
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError as error:
        place, reason = explain(text.encode(), error, first_line)
        raise JsonError(f"{place}: It is malformed JSON ({reason}).") from None


def whole_characters(json: bytes) -> bytes:
    """JSON with U+FFFD for each half of a surrogate pair that stands alone. Its length is the same.

    JavaScript makes such a half when it cuts a string inside an emoji.
    """
    if b"\xff" in json or not _SURROGATE.search(json):  # UTF-8 never has that byte.
        return json
    # With the escaped backslashes out of the way, each one that is left begins an escape.
    unambiguous = json.replace(b"\\\\", b"\xff")
    return _HALF.sub(rb"\\ufffd", unambiguous).replace(b"\xff", b"\\\\")


def line_and_column(before: str, first_line: int = 1) -> str:
    """The place that follows this text."""
    line, column = before.count("\n") + first_line, len(before) - before.rfind("\n")
    return f"line {line}, column {column}"


def explain(data: bytes, error: Exception, first_line: int = 1) -> tuple[str, str]:
    """The place and the cause of an error that msgspec or the UTF-8 codec found in `data`."""
    reason = str(error).removeprefix("JSON is malformed: ")
    if isinstance(error, UnicodeDecodeError):
        offset, reason = error.start, error.reason
    elif byte := _BYTE.search(reason):
        offset, reason = int(byte[1]), reason[: byte.start()]
    else:
        offset, reason = len(data), "it ends too soon"
    # msgspec has several names for half a pair, and calls one at the end truncated data.
    if half := next((each for each in _ESCAPE.finditer(data, 0, offset + 12) if each[1]), None):
        offset, reason = half.start(), "half a surrogate pair"
    return line_and_column(data[:offset].decode(errors="ignore"), first_line), reason
