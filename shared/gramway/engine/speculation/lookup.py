"""Guess that the model is copying: find its last bytes earlier in the prompt or the reply.

It searches bytes, not tokens, since a value that is copied into quotes is tokenized differently.
"""

from bisect import bisect_right
from collections.abc import Sequence

from gramway.engine.vocabulary import Vocabulary

LENGTHS = (3, 6, 12, 24, 48)


class Lookup:
    def __init__(self, tokens: list[int], vocabulary: Vocabulary) -> None:
        """It follows `tokens` as they grow."""
        self._tokens, self._vocabulary = tokens, vocabulary
        self._text = bytearray()
        self._starts: list[int] = []

    def guess(self, draft: Sequence[int], chosen: int) -> tuple[int, int] | None:
        """The longest of `LENGTHS` that matched, and the token after `draft`.

        Only the last `chosen` tokens are looked for. Forced text repeats, and foretells nothing.
        """
        if not chosen:
            return None
        vocabulary, text = self._vocabulary, self._text
        for token in self._tokens[len(self._starts) :]:
            self._starts.append(len(text))
            if token >= 0:  # An image has no text, so it is never the token at a byte.
                text += vocabulary.pieces[token]
        own = min(chosen - len(draft), LENGTHS[-1])  # How many of them are not the draft's.
        wanted = vocabulary.spell(draft[-chosen:])
        if own > 0:
            wanted = bytes(text[self._starts[-own] :]) + wanted
        end = matched = 0
        for length in LENGTHS[: bisect_right(LENGTHS, len(wanted))]:
            if (at := text.rfind(wanted[-length:], 0, end or len(text) - 1)) < 0:
                break
            end, matched = at + length, length
        if not matched:
            return None
        index = bisect_right(self._starts, end) - 1
        if self._starts[index] == end:
            return matched, self._tokens[index]
        rest = vocabulary.pieces[self._tokens[index]][end - self._starts[index] :]
        tokens = vocabulary.encode_exactly(rest.decode(errors="ignore"))
        return (matched, tokens[0]) if tokens else None
