"""Read a value that is written as JSON, or nearly so, and write it as JSON."""

import json
import re

from gramway.dialects.dialect import Literal
from gramway.dialects.reader.source import Reading, Source, Write

_PYTHON = {"None": "null", "True": "true", "False": "false"}
_WORD = re.compile(r"[\w.+-]*")
_PLAIN = re.compile(r"""[^"'\\\n]*""")
_ESCAPED = {'"': '\\"', "\n": "\\n", "\\'": "'"}


def read_value(source: Source, notation: Literal, write: Write) -> Reading[None]:
    brackets: list[str] = []  # Those that are open.
    while True:
        if quote := (yield from source.skip(notation.quotes)):
            read = _escaped_string if notation.escapes else raw_string
            yield from read(source, quote, write)
        elif word := (yield from _word(source)):
            write(scalar(word))
        else:
            write(character := (yield from source.take()))
            if character in "{[":
                brackets.append(character)
            elif character in "}]":
                brackets.pop()
            if notation.bare_keys and character in "{," and brackets[-1] == "{":
                yield from _bare_key(source, notation, write)
        if not brackets:
            return


def as_json(notation: Literal, text: str) -> str:
    """Rewrite the whole text of a value."""
    parts: list[str] = []
    next(read_value(Source(text + " "), notation, parts.append), None)
    return "".join(parts)


def raw_string(source: Source, end: str, write: Write) -> Reading[None]:
    write('"')
    yield from source.copy_until(end, lambda text: write(quoted(text)[1:-1]))
    write('"')


def scalar(word: str) -> str:
    return _PYTHON.get(word, word)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _escaped_string(source: Source, quote: str, write: Write) -> Reading[None]:
    write('"')
    while True:
        write((yield from source.take(_length(_PLAIN, source.text))))
        if (spelled := (yield from source.take())) == quote:
            break
        if spelled == "\\":
            spelled += yield from source.take()
        write(_ESCAPED.get(spelled, spelled))
    write('"')


def _word(source: Source) -> Reading[str]:
    """A number, true, false or null, if one comes next."""
    while (length := _length(_WORD, source.text)) == len(source.text):
        yield
    return (yield from source.take(length))


def _bare_key(source: Source, notation: Literal, write: Write) -> Reading[None]:
    yield from source.skip([notation.comma[1:]])
    if (yield from source.peek()) != "}":
        write(quoted((yield from source.until(notation.colon))) + notation.colon)


def _length(pattern: re.Pattern[str], text: str) -> int:
    return found.end() if (found := pattern.match(text)) else 0
