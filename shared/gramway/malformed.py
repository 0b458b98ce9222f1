"""Say where a text stops being JSON, by line and column, and repair lone surrogates."""

import re
from typing import Any

import msgspec

_BYTE = re.compile(r" \(byte (\d+)\)$")
# Matches each escape whole. The group captures a lone surrogate, which is half of a UTF-16 pair.
_ESCAPE = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HALF = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


class JsonError(ValueError):
    """Malformed JSON. The message begins with the line and column, so it can follow a file name."""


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
    """Replace each escaped lone surrogate in JSON with U+FFFD, which keeps the length the same.

    JavaScript makes a lone surrogate when it cuts a string in the middle of an emoji.
    """
    if b"\xff" in json or not _SURROGATE.search(json):  # UTF-8 never has that byte.
        return json
    # With the escaped backslashes out of the way, each one that is left begins an escape.
    unambiguous = json.replace(b"\\\\", b"\xff")
    return _HALF.sub(rb"\\ufffd", unambiguous).replace(b"\xff", b"\\\\")


def line_and_column(before: str, first_line: int = 1) -> str:
    """Describe the position just after the text `before`, as in "line 3, column 7"."""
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
    # msgspec reports a lone surrogate in several ways, and as truncated data if it is at the end.
    if half := next((each for each in _ESCAPE.finditer(data, 0, offset + 12) if each[1]), None):
        offset, reason = half.start(), "half a surrogate pair"
    return line_and_column(data[:offset].decode(errors="ignore"), first_line), reason
