"""Parse tool calls as they stream in, however their text is split into pieces.

The grammar has already guaranteed the syntax, so the reader only has to find the parts.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from gramway.dialects.dialect import HOLES, NAME, Literal
from gramway.dialects.grammar import HOLE_PATTERNS, Calls
from gramway.dialects.members import Kinds
from gramway.dialects.reader.literals import read_value
from gramway.dialects.reader.members import MemberReader
from gramway.dialects.reader.source import Reading, Source, Write
from gramway.errors import Code, GramwayError
from gramway.protocol import Delta, JsonSchema, Tool

_NAME_CHARACTERS = "A-Za-z0-9_.:/-"
_WHOLE_ESCAPE = re.compile(r"\\(?:[^u]|u(?![dD][89abAB])....|u....\\u....)")


class Reader:
    def __init__(
        self,
        calls: Calls,
        kinds: Mapping[str, Kinds],
        emit: Callable[[Delta], None],
        on_end: Callable[[Tool, str], None],
    ) -> None:
        """`on_end` is given each call's tool and whole input, before the next call begins."""
        self._calls, self._kinds, self._emit, self._on_end = calls, kinds, emit, on_end
        self._source = Source()
        self._input: list[str] = []
        self._between_calls = False
        self.calls_read = 0  # How many calls have been read to the end of their input.
        self._reading = self._read()

    def push(self, text: str) -> None:
        self._source.text += text
        next(self._reading)

    def end(self) -> None:
        """Check that the text ends as the call syntax says it should.

        The grammar doesn't guarantee it. A custom tool's Lark grammar can spell the closing tag
        across several terminals, and then the reader leaves the input while the mask is still
        inside it.
        """
        last = (_regex(pattern, ()) for pattern in self._calls.syntax.last)
        if not self._between_calls or not any(each.fullmatch(self._source.text) for each in last):
            raise _overrun()

    def _read(self) -> Reading[None]:
        calls, source = self._calls, self._source
        tools = {tool.name: tool for tool in calls.tools}
        while not (head := first_head(calls, source.text)):
            yield
        while True:
            tool, source.text = tools[head["name"]], head.string[head.end() :]
            self._emit(Delta("call", tool.name))
            self._input, self._between_calls = [], False
            function = isinstance(tool.input, JsonSchema)
            yield from self._arguments(tool, self._write if function else self._unwrapping())
            self._on_end(tool, "".join(self._input))
            self._between_calls, self.calls_read = True, self.calls_read + 1
            while not (head := _head(calls.syntax.next, tuple(tools), source.text)):
                yield
            if not calls.parallel:
                raise _overrun()

    def _arguments(self, tool: Tool, write: Write) -> Reading[None]:
        syntax = self._calls.syntax
        if isinstance(syntax.arguments, Literal):
            return read_value(self._source, syntax.arguments, write)
        members = MemberReader(self._source, syntax.arguments, self._kinds[tool.name], write)
        # Keep only the shortest prefixes, or `starts` would wait to see if a longer one follows.
        ends = {re.split(HOLES, pattern)[0] for pattern in syntax.next + syntax.last}
        return members.object([a for a in ends if not any(map(a.startswith, ends - {a}))])

    def _write(self, text: str) -> None:
        if text:
            self._input.append(text)
            self._emit(Delta("input", text))

    def _unwrapping(self) -> Write:
        """A `Write` for a custom tool, which passes on only the one string in its arguments."""
        source = Source()
        reading = _only_string(source, self._write)

        def write(text: str) -> None:
            source.text += text
            next(reading, None)

        return write


def first_head(calls: Calls, text: str) -> re.Match[str] | None:
    """Match everything before the first call's arguments. None until all of that has arrived."""
    return _head(calls.first, tuple(tool.name for tool in calls.tools), text, r"\s*")


def _head(
    patterns: Iterable[str], names: tuple[str, ...], text: str, space: str = ""
) -> re.Match[str] | None:
    return next(filter(None, (_regex(each, names, space).match(text) for each in patterns)), None)


@lru_cache(256)
def _regex(pattern: str, names: tuple[str, ...], space: str = "") -> re.Pattern[str]:
    parts = re.split(HOLES, pattern)
    spelled = (HOLE_PATTERNS.get(p) or (p if p == NAME else re.escape(p)) for p in parts)
    name = f"(?P<name>{'|'.join(map(re.escape, names))})"
    # One name may be the beginning of another.
    ended = f"(?=[^{_NAME_CHARACTERS}])" * pattern.endswith(NAME)
    source = "".join(spelled).replace(NAME, name, 1).replace(NAME, "(?P=name)")
    return re.compile(space + source + ended)


def _only_string(source: Source, write: Write) -> Reading[None]:
    yield from source.until(":")
    yield from source.until('"')
    while (spelled := (yield from source.take())) != '"':
        while spelled[0] == "\\" and not _WHOLE_ESCAPE.fullmatch(spelled):
            spelled += yield from source.take()
        write(json.loads(f'"{spelled}"'))


def _overrun() -> GramwayError:
    return GramwayError(Code.CONSTRAINT_VIOLATED, "A call's input holds the tag that ends it.")
