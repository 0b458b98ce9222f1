"""Work out one value's confidence from the tokens that wrote it."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice, takewhile
from math import sqrt
from typing import NamedTuple

from gramway.constraints.schema.terms import Scalar

END = b"\0"  # Stands for an end token's text.
_AFTER_A_VALUE = END + b",]})<\n"


class Written(NamedTuple):
    """A token as it was written. `share` and `rivals` are probabilities after masking."""

    piece: bytes
    share: float = 1.0
    # The probability that the model gave all the allowed tokens, before masking.
    allowed: float = 1.0
    rivals: Sequence[tuple[bytes, float]] = ()


class Options:
    """The values that a field may have, found by how they are spelled."""

    def __init__(self, values: Sequence[Scalar]) -> None:
        strings = [value for value in values if isinstance(value, str)]
        others = [value for value in values if not isinstance(value, str)]
        self._taken = {_plain(value) for value in others}
        # Non-strings come last and so win: a bare `null` means null, not the string "null".
        self._names = {
            spelling: self.name(value)
            for value in (*strings, *others)
            for spelling in spellings(value)
        }
        self._sorted = sorted(self._names)

    def name(self, value: Scalar) -> str:
        """A value's key in `alternatives`.

        If both "1" and 1 are options, the string keeps its quotes.
        """
        plain = _plain(value)
        return json.dumps(value) if isinstance(value, str) and plain in self._taken else plain

    def meant_by(self, text: bytes, last: int) -> str | None:
        """The name of the only option that `text` can mean, or None.

        Either `text` is the start of that option, or the option ends within its `last` bytes.
        """
        later = (self._sorted[i] for i in range(bisect_left(self._sorted, text), len(self._sorted)))
        begun = takewhile(lambda spelling: spelling.startswith(text), later)
        if names := {self._names[spelling] for spelling in islice(begun, 4)}:
            return names.pop() if len(names) == 1 else None
        cuts = range(len(text) - 1, max(len(text) - last, 0) - 1, -1)
        ended = (text[:cut] for cut in cuts if text[cut] in _AFTER_A_VALUE)
        return next((self._names[each] for each in ended if each in self._names), None)


def _plain(value: Scalar) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value if isinstance(value, str) else json.dumps(value)


def spellings(value: Scalar) -> list[bytes]:
    """The ways in which a dialect may write a value: as JSON, as a Python literal, or unquoted."""
    if isinstance(value, str):
        return [
            each.encode() for each in (json.dumps(value, ensure_ascii=False), repr(value), value)
        ]
    return [_plain(value).encode(), str(value).encode()]


def rate(
    value: Scalar, as_json: str | None, tokens: Sequence[Written], options: Options | None
) -> tuple[float, dict[str, float]]:
    """Return a value's probability, and the other options' as far as the rival tokens show them.

    `as_json` is the value's text in the answer or the arguments, if those are JSON. `tokens` starts
    with the tokens that lead up to the value, such as its key.

    The probability that the mask removed may have been for another value, or only for another
    spelling of this one. So the result is the geometric mean of the value's probabilities with the
    mask and without it.
    """
    text = b"".join(token.piece for token in tokens)
    known = [as_json.encode(), *spellings(value)] if as_json else spellings(value)
    spelling = next((each for each in known if each in text), text)
    start, own = _find(spelling, text), options.name(value) if options else _plain(value)
    is_bare = isinstance(value, str) and spelling == value.encode()
    chance, found, at = 1.0, defaultdict[str, float](float), 0
    for token in tokens:
        share, end = token.share, at + len(token.piece)
        if end > start:
            chance *= sqrt(token.allowed)
            for piece, rival in token.rivals:
                if at < start and not piece.startswith(text[at:start]):
                    continue
                if options:
                    meant = options.meant_by((text[:at] + piece)[start:], len(piece))
                else:
                    alike = _ends_alike(piece, text, at, start + len(spelling), is_bare=is_bare)
                    meant = own if alike else None
                if meant == own:
                    share += rival
                elif meant is not None:
                    found[meant] += chance * rival
        chance, at = chance * min(share, 1.0), end
    return chance, dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _find(spelling: bytes, text: bytes) -> int:
    """Where a value begins: after its key, and not within a closing tag such as </parameter>."""
    at = last = text.rfind(spelling)
    while at > 0 and (text[at - 1 : at].isalpha() or text.endswith(b"</", 0, at)):
        at = text.rfind(spelling, 0, at + len(spelling) - 1)
    return last if at < 0 else at


def _ends_alike(piece: bytes, text: bytes, at: int, end: int, *, is_bare: bool) -> bool:
    """Whether a piece at `at` would also end the value at `end`, as `",` and `"}` both do."""
    if end - at > len(piece) or not piece.startswith(rest := text[at:end]):
        return False
    # An unquoted string may go on after a comma or a line break, so only the same text counts.
    if is_bare:
        return at + len(piece) > end and text.startswith(piece, at)
    following = piece[len(rest) : len(rest) + 1]
    return following in _AFTER_A_VALUE if following else rest.endswith((b'"', b"'"))
