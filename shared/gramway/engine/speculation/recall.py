"""Guess that the model will answer as it did before, from what followed in earlier answers.

Under one schema, many answers have the same value for an enum or a boolean. Answers are kept apart
by API key and constraint, so that response times reveal nothing of another key's answers.
"""

import threading
from collections.abc import Hashable, Sequence

from cachetools import LRUCache

# The lengths of context, in tokens, that a guess is looked up by. The short one covers the field's
# name, and the long one perhaps the previous value too.
CONTEXTS = (4, 10)
MOST_CONSTRAINTS = 64
MOST_CONTEXTS = 4096  # For each constraint. All together take at most about 100 MB.
MOST_CHOICES = 256  # The most sampled tokens that are remembered from one answer.
# When a context has been seen this often, its counts are halved, so that newer answers count more.
MOST_SEEN = 64


class Recall:
    """Earlier answers under one constraint. Any thread may call its methods."""

    def __init__(self) -> None:
        # For each context, how often each token followed it. An inner dict is replaced and never
        # mutated, so `guess` needs no lock.
        self._counts: dict[tuple[int, ...], dict[int, float]] = {}
        self._lock = threading.Lock()

    def guess(self, recent: Sequence[int]) -> tuple[float, int] | None:
        """Return (probability, token) for the token that most often followed `recent`."""
        best = None
        for length in CONTEXTS:
            if not (counts := self._counts.get(tuple(recent[-length:]))):
                break
            token = max(counts, key=counts.__getitem__)
            chance = (counts[token] - 0.5) / (sum(counts.values()) + 0.5)
            if not best or chance > best[0]:
                best = chance, token
        return best

    def remember(self, tokens: Sequence[int], places: Sequence[int]) -> None:
        """Learn from a finished answer.

        `places` are the indices of the tokens that were sampled.
        """
        with self._lock:
            for place in places[:MOST_CHOICES]:
                for length in CONTEXTS:
                    self._count(tuple(tokens[max(place - length, 0) : place]), tokens[place])

    def _count(self, context: tuple[int, ...], token: int) -> None:
        counts = dict(self._counts.pop(context, ()))
        if sum(counts.values()) >= MOST_SEEN:
            counts = {each: count / 2 for each, count in counts.items() if count > 1}
        counts[token] = counts.get(token, 0) + 1
        self._counts[context] = counts  # Now the newest.
        if len(self._counts) > MOST_CONTEXTS:
            del self._counts[next(iter(self._counts))]


class Recalls:
    """A worker's `Recall` for each of the most recently used constraints."""

    def __init__(self) -> None:
        self._recent: LRUCache[Hashable, Recall] = LRUCache(MOST_CONSTRAINTS)
        self._lock = threading.Lock()

    def of(self, owner: str, grammars: Sequence[str]) -> Recall:
        with self._lock:
            return self._recent.setdefault((owner, *map(hash, grammars)), Recall())
