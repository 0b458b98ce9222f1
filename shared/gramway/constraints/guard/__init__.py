"""The guard rejects text because of what was written earlier, which a grammar can't do.

It keeps an object from having a key twice, and a `uniqueItems` array from repeating an item.
`parser` follows the text through the grammar's rules, so it works in any notation. `search` looks
ahead, so that the guard also rejects a text that could only be finished as a repeat.
"""

import codecs
from typing import NamedTuple

from gramway.constraints.charset import ANY, CharSet
from gramway.constraints.guard.parser import Parser, State
from gramway.constraints.guard.search import way_out
from gramway.constraints.tries import common_start


class Guard(NamedTuple):
    """The guard at one position in an answer. It is immutable: `after` returns the next one."""

    parser: Parser
    state: State
    partial: bytes = b""  # The bytes read so far of an unfinished UTF-8 character.
    safe: str = ""  # A continuation known to avoid a repeat. Following it needs no new search.

    @staticmethod
    def start(parser: Parser) -> "Guard":
        return Guard(parser, parser.start())

    def after(self, piece: bytes, token: int | None = None) -> "Guard | None":
        """The guard after `piece`, or None if the piece is not allowed here.

        Pass the piece's `token` so that it can also match a terminal that names token ids.
        """
        try:
            data = self.partial + piece
            text, used = codecs.utf_8_decode(data, "strict", False)
        except UnicodeDecodeError:
            return None
        state, partial = self.parser.read(self.state, text, token), data[used:]
        if not (state.threads or state.complete):
            return None
        if not partial and self.safe.startswith(text):
            return Guard(self.parser, state, safe=self.safe[len(text) :])
        safe = way_out(self.parser, state, _beginning_with(partial) if partial else None)
        return None if safe is None else Guard(self.parser, state, partial, safe)

    def is_complete(self) -> bool:
        return self.state.complete and not self.partial

    def forced_text(self) -> str:
        """The text that must come next.

        It can be longer than the grammar's, which allows repeats.
        """
        state = self.state
        while not state.complete and not self.partial:
            if not (text := common_start([thread.fixed_text() for thread in state.threads])):
                break
            state = self.parser.read(state, text)
        return state.text[len(self.state.text) :]


def _beginning_with(partial: bytes) -> CharSet:
    """The characters whose UTF-8 begins with these bytes."""
    length = 2 + (partial[0] >= 0xE0) + (partial[0] >= 0xF0)
    bits = partial[0] & 0x7F >> length
    for byte in partial[1:]:
        bits = bits << 6 | byte & 0x3F
    unknown, lowest = 6 * (length - len(partial)), (0x80, 0x800, 0x10000)[length - 2]
    return ANY & CharSet((max(bits << unknown, lowest), bits + 1 << unknown))
