"""Work out one value's confidence from the tokens that wrote it."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice, takewhile
from math import sqrt
from typing import NamedTuple

from gramway.constraints.schema.terms import Scalar

END = b"\0"  # Stands for an end token's text.
_AFTER_A_VALUE = END + b",]})<\n"


class Written(NamedTuple):
    """A token. Its probabilities are shares of what the mask allowed."""

    piece: bytes
    share: float = 1.0
    allowed: float = 1.0  # The part of the model's probability that the mask allowed.
    rivals: Sequence[tuple[bytes, float]] = ()


class Options:
    """The values that a field may have, found by how they are spelled."""

    def __init__(self, values: Iterable[Scalar]) -> None:
        self._names = {spelling: name(value) for value in values for spelling in spellings(value)}
        self._sorted = sorted(self._names)

    def meant_by(self, text: bytes, last: int) -> str | None:
        """The one value that a text begins, or ends within its `last` bytes."""
        later = (self._sorted[i] for i in range(bisect_left(self._sorted, text), len(self._sorted)))
        begun = takewhile(lambda spelling: spelling.startswith(text), later)
        if names := {self._names[spelling] for spelling in islice(begun, 4)}:
            return names.pop() if len(names) == 1 else None
        cuts = range(len(text) - 1, max(len(text) - last, 0) - 1, -1)
        ended = (text[:cut] for cut in cuts if text[cut] in _AFTER_A_VALUE)
        return next((self._names[each] for each in ended if each in self._names), None)


def name(value: Scalar) -> str:
    """A string as it is, and any other value as JSON."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value if isinstance(value, str) else json.dumps(value)


def spellings(value: Scalar) -> list[bytes]:
    """As JSON, as Python and bare, since dialects differ."""
    if isinstance(value, str):
        return [
            each.encode() for each in (json.dumps(value, ensure_ascii=False), repr(value), value)
        ]
    return [name(value).encode(), str(value).encode()]


def rate(
    value: Scalar, tokens: Sequence[Written], options: Options | None
) -> tuple[float, dict[str, float]]:
    """A value's probability, and those of the other options as far as the tokens show them.

    The tokens begin with those that lead up to the value, such as its key. What the mask took away
    may have been another value, or only another spelling of this one. So the result is the
    geometric mean of the value's probabilities with the mask and without it.
    """
    text = b"".join(token.piece for token in tokens)
    spelling = next((each for each in spellings(value) if each in text), text)
    start, own = text.rfind(spelling), name(value)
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
                    meant = own if _ends_alike(piece, text, at, start + len(spelling)) else None
                if meant == own:
                    share += rival
                elif meant is not None:
                    found[meant] += chance * rival
        chance, at = chance * min(share, 1.0), end
    return chance, dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _ends_alike(piece: bytes, text: bytes, at: int, end: int) -> bool:
    """Whether a piece at `at` would also end the value at `end`, as `",` and `"}` both do."""
    if end - at > len(piece) or not piece.startswith(rest := text[at:end]):
        return False
    following = piece[len(rest) : len(rest) + 1]
    return following in _AFTER_A_VALUE if following else rest.endswith((b'"', b"'"))
