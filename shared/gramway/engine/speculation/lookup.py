"""Prompt lookup: guess that the model is copying, by finding its last bytes in earlier text.

It searches bytes, not tokens, since a value that is copied into quotes is tokenized differently.
"""

from bisect import bisect_right
from collections.abc import Sequence

from gramway.engine.vocabulary import Vocabulary

LENGTHS = (3, 6, 12, 24, 48)


class Lookup:
    def __init__(self, tokens: list[int], vocabulary: Vocabulary) -> None:
        """`tokens` is the sequence's own list, which keeps growing."""
        self._tokens, self._vocabulary = tokens, vocabulary
        self._text = bytearray()
        self._starts: list[int] = []

    def guess(self, draft: Sequence[int], chosen: int) -> tuple[int, int] | None:
        """Guess the token after `draft`. Returns how many bytes matched, and the token.

        Only the last `chosen` tokens, which were not forced, are searched for. Forced text such as
        a JSON key repeats often, and says nothing about what follows it.
        """
        if not chosen:
            return None
        vocabulary, text = self._vocabulary, self._text
        for token in self._tokens[len(self._starts) :]:
            self._starts.append(len(text))
            if token >= 0:  # An image has no text, so it is never the token at a byte.
                text += vocabulary.pieces[token]
        # How many of those tokens come before the draft.
        own = min(chosen - len(draft), LENGTHS[-1])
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
