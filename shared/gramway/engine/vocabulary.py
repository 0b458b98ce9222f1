"""A model's tokens, and the encoding of text in which no marker becomes a token."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
from ahocorasick_rs import AhoCorasick, MatchKind

from gramway.engine.choosing.mask import Mask, Tokens

REMEMBERED = 1024  # Forced texts, and their last tokens. A grammar forces the same ones often.
LONGEST_REMEMBERED = 256
LONGEST_BLANK = 8

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    pieces: Sequence[bytes]  # Each token's text, for the whole width of the logits.
    markers: Mapping[str, int]  # The added tokens, such as <|im_start|> and <think>.
    controls: frozenset[int]  # The markers that are never text.
    ends: frozenset[int]
    tokenize: Callable[[str], list[int]]  # Adds no token and no space. Any thread may call it.
    bos: int | None = None
    eos: int | None = None
    adds_bos: bool = False
    adds_space: bool = False  # SentencePiece's space, at the start and after each marker.
    stripping: frozenset[int] = frozenset()  # The markers that swallow the whitespace after them.

    def encode(self, text: str) -> list[int]:
        """Tokenize as plain text, cutting through anything that is spelled like a marker."""
        found = self._every_marker.find_matches_as_indexes(text, overlapping=True)
        cuts = [0, *sorted({start + 1 for _, start, _ in found}), len(text)]
        return [token for a, b in pairwise(cuts) if a < b for token in self.tokenize(text[a:b])]

    def split(self, text: str) -> list[str]:
        """Text and markers in turns. The first and the last are text, though they may be empty."""
        found = self._longest_marker.find_matches_as_indexes(text)
        cuts = [0, *(at for _, start, end in found for at in (start, end)), len(text)]
        return [text[a:b] for a, b in pairwise(cuts)]

    def parts(self, text: str) -> Iterator[str | int]:
        """A whole prompt as runs of text, ready to be encoded, and the marker tokens between."""
        marker = None
        for index, part in enumerate(self.split(text)):
            if index % 2:
                yield (marker := self.markers[part])
            elif part := part.lstrip(" \t\n\r\v\f") if marker in self.stripping else part:
                yield " " * self.adds_space + part

    def with_bos(self, parts: list[T]) -> list[T | int]:
        """Put the token that begins a prompt first, if the model has one and it isn't there."""
        if self.adds_bos and self.bos is not None and parts[:1] != [self.bos]:
            return [self.bos, *parts]
        return [*parts]

    def encode_markers(self, text: str) -> list[int]:
        """Tokenize a text of our own, in which each marker is meant as its token."""
        parts = enumerate(self.split(text))
        return self.encode_parts(self.markers[part] if i % 2 else part for i, part in parts)

    def encode_parts(self, parts: Iterable[str | int]) -> list[int]:
        """Tokenize text that has tokens among it."""
        tokens: list[int] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            alike = list(run)
            tokens += self.encode("".join(map(str, alike))) if is_text else map(int, alike)
        return tokens

    def fewest_tokens(self, text: str) -> int:
        """A floor that is known without tokenizing, so that a huge text is refused quickly."""
        return len(text) // self.longest_piece

    def spelling(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def encode_exactly(self, text: str) -> tuple[int, ...]:
        """Like `encode`, but it gives no tokens for a text that the tokenizer would change."""
        return self._remembered(text) if len(text) <= LONGEST_REMEMBERED else self._exactly(text)

    @cached_property
    def extensions(self) -> Callable[[int], Tokens]:
        """Given a token, the tokens whose text is its text and more."""
        text = self.pieces.__getitem__
        order = np.array(sorted(range(len(self.pieces)), key=text))

        def longer(token: int) -> Tokens:
            first = bisect_right(order, text(token), key=text)
            return order[first : bisect_left(order, text(token) + b"\xff", key=text)]

        return lru_cache(REMEMBERED)(longer)

    @cached_property
    def endless(self) -> Mask:
        """The mask of every token but the end tokens."""
        return Mask.everything(len(self.pieces)).without(self.ends)

    @cached_property
    def blanks(self) -> Mapping[int, bytes]:
        """The short tokens that are all whitespace."""
        pieces = enumerate(self.pieces)
        return {t: piece for t, piece in pieces if piece.isspace() and len(piece) <= LONGEST_BLANK}

    @cached_property
    def marker_ids(self) -> frozenset[int]:
        return frozenset(self.markers.values())

    @cached_property
    def marker_initials(self) -> list[str]:
        return sorted({marker[0] for marker in self.markers})

    @cached_property
    def longest_piece(self) -> int:
        return max(map(len, self.pieces))

    def _exactly(self, text: str) -> tuple[int, ...]:
        tokens = tuple(self.encode(text))
        return tokens if self.spell(tokens) == text.encode() else ()

    @cached_property
    def _remembered(self) -> Callable[[str], tuple[int, ...]]:
        return lru_cache(REMEMBERED)(self._exactly)

    @cached_property
    def _every_marker(self) -> AhoCorasick:
        return AhoCorasick(list(self.markers))

    @cached_property
    def _longest_marker(self) -> AhoCorasick:
        return AhoCorasick(list(self.markers), matchkind=MatchKind.LeftmostLongest)
