"""A model's tokens, and tokenizing that keeps users' text from becoming a special token.

A *marker* is a token that was added to the vocabulary, such as <|im_start|> or <think>. A *piece*
is the bytes that a token stands for.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
from ahocorasick_rs import AhoCorasick, MatchKind

from gramway.engine.choosing.mask import Mask, Tokens

# Entries in the caches that jump-forward uses. A grammar forces the same texts again and again.
CACHE_ENTRIES = 1024
LONGEST_CACHED = 256  # Characters.
LONGEST_BLANK = 8

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    pieces: Sequence[bytes]  # Each token's text, for the whole width of the logits.
    markers: Mapping[str, int]  # The added tokens, such as <|im_start|> and <think>.
    controls: frozenset[int]  # The markers that never appear in a reply's text.
    ends: frozenset[int]  # The tokens that end a reply.
    tokenize: Callable[[str], list[int]]  # Adds no token and no space. Any thread may call it.
    bos: int | None = None
    eos: int | None = None
    adds_bos: bool = False
    # Whether a space is added at the start and after each marker, as SentencePiece does.
    adds_space: bool = False
    stripping: frozenset[int] = frozenset()  # The markers that swallow the whitespace after them.

    def encode(self, text: str) -> list[int]:
        """Tokenize plain text. Anything that is spelled like a marker becomes ordinary tokens."""
        found = self._every_marker.find_matches_as_indexes(text, overlapping=True)
        cuts = [0, *sorted({start + 1 for _, start, _ in found}), len(text)]
        return [token for a, b in pairwise(cuts) if a < b for token in self.tokenize(text[a:b])]

    def split(self, text: str) -> list[str]:
        """Split at markers: "a<think>" gives ["a", "<think>", ""]. Markers have the odd indices."""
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
        """Prepend the beginning-of-sequence token, if the model wants one and it is missing."""
        if self.adds_bos and self.bos is not None and parts[:1] != [self.bos]:
            return [self.bos, *parts]
        return [*parts]

    def encode_markers(self, text: str) -> list[int]:
        """Tokenize trusted text, in which each marker becomes its token."""
        parts = enumerate(self.split(text))
        return self.encode_parts(self.markers[part] if i % 2 else part for i, part in parts)

    def encode_parts(self, parts: Iterable[str | int]) -> list[int]:
        """Tokenize the strings in `parts`, and keep the token ids between them."""
        tokens: list[int] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            alike = list(run)
            tokens += self.encode("".join(map(str, alike))) if is_text else map(int, alike)
        return tokens

    def fewest_tokens(self, text: str) -> int:
        """A lower bound that needs no tokenizing, so that a huge text is refused quickly."""
        return len(text) // self.longest_piece

    def spelling(self, token: int | None) -> str:
        return "" if token is None else self.pieces[token].decode(errors="replace")

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def encode_exactly(self, text: str) -> tuple[int, ...]:
        """Like `encode`, but returns no tokens if decoding them would not give the same text."""
        return self._cached_exactly(text) if len(text) <= LONGEST_CACHED else self._exactly(text)

    @cached_property
    def extensions(self) -> Callable[[int], Tokens]:
        """A function from a token to the longer tokens that begin with its text."""
        text = self.pieces.__getitem__
        order = np.array(sorted(range(len(self.pieces)), key=text))

        def longer(token: int) -> Tokens:
            first = bisect_right(order, text(token), key=text)
            return order[first : bisect_left(order, text(token) + b"\xff", key=text)]

        return lru_cache(CACHE_ENTRIES)(longer)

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
    def _cached_exactly(self) -> Callable[[str], tuple[int, ...]]:
        return lru_cache(CACHE_ENTRIES)(self._exactly)

    @cached_property
    def _every_marker(self) -> AhoCorasick:
        return AhoCorasick(list(self.markers))

    @cached_property
    def _longest_marker(self) -> AhoCorasick:
        return AhoCorasick(list(self.markers), matchkind=MatchKind.LeftmostLongest)
