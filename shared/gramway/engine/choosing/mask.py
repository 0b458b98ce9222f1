"""The tokens that a grammar allows next, kept as XGrammar writes them: one bit for each token."""

from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gramway.engine.choosing.compiling import INT, TOKENS, WORDS, compiled
from gramway.engine.logits import BLOCK

Tokens = NDArray[np.intp]
Words = NDArray[np.uint64]


class Mask:
    __slots__ = ("size", "words")

    def __init__(self, words: Words, size: int) -> None:
        """`size` is the width of the logits. The bits past it are cleared."""
        self.words, self.size = words, size
        if spare := -size % BLOCK:
            words[-1] = words.item(-1) & (1 << BLOCK - spare) - 1

    @staticmethod
    @cache
    def everything(size: int) -> "Mask":
        return Mask(np.full(-(-size // BLOCK), 2**BLOCK - 1, np.uint64), size)

    def __contains__(self, token: int) -> bool:
        return bool(self.words.item(token // BLOCK) >> token % BLOCK & 1)

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.words | other.words, self.size)

    def is_dense(self) -> bool:
        """Whether most blocks have a token that is allowed."""
        return bool(2 * np.count_nonzero(self.words) > len(self.words))

    def holds_any(self, tokens: Tokens) -> bool:
        return _holds_any(self.words, tokens)

    def holds_only(self, tokens: Collection[int]) -> bool:
        return all(token in tokens for token in self.first(len(tokens) + 1))

    def first(self, count: int) -> list[int]:
        """The `count` lowest token ids that are allowed, or all if there are fewer."""
        return _first(self.words, count)

    def including(self, tokens: Iterable[int]) -> "Mask":
        words = self.words.copy()
        for token in tokens:
            words[token // BLOCK] = words.item(token // BLOCK) | 1 << token % BLOCK
        return Mask(words, self.size)

    def without(self, tokens: Iterable[int]) -> "Mask":
        words = self.words.copy()
        for token in tokens:
            words[token // BLOCK] = words.item(token // BLOCK) & ~(1 << token % BLOCK)
        return Mask(words, self.size)

    def unpacked(self) -> NDArray[np.bool_]:
        """For every token, whether it is allowed."""
        bits = np.unpackbits(self.words.view(np.uint8), count=self.size, bitorder="little")
        return bits.view(np.bool_)


@compiled(WORDS, TOKENS)
def _holds_any(words: Words, tokens: Tokens) -> bool:
    for token in tokens:  # noqa: SIM110 (Numba has no generator expressions)
        if words[token // BLOCK] >> np.uint64(token % BLOCK) & np.uint64(1):
            return True
    return False


@compiled(WORDS, INT)
def _first(words: Words, count: int) -> list[int]:
    found = []
    for block, word in enumerate(words):
        for bit in range(BLOCK if word else 0):
            if word >> np.uint64(bit) & np.uint64(1):
                found.append(block * BLOCK + bit)
                if len(found) == count:
                    return found
    return found
