"""Log-probabilities. They need the whole row, so they are computed only for those who ask."""

from math import inf

import numpy as np

from gramway.engine.choosing import shortlist
from gramway.engine.choosing.mask import Mask
from gramway.engine.choosing.sampler import find_peaks, largest_of
from gramway.engine.logits import Logits, Row


def log_softmax(logits: Logits) -> Logits:
    shifted: Logits = logits - largest_of(logits)
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def masked_logprobs(row: Row, mask: Mask | None) -> Logits:
    with row.lock:
        logits = np.where(mask.unpacked(), row.logits, -np.inf) if mask else row.logits
        return log_softmax(logits)


def likeliest(row: Row, mask: Mask | None, count: int, depth: float = inf) -> list[int]:
    """Up to `count` allowed tokens, best first, leaving out those over `depth` below the best."""
    if not count:
        return []
    with row.lock:
        words = (mask or Mask.everything(len(row.logits))).words
        peaks = shortlist.sweep(row.logits, words) if row.peaks is None else row.peaks
        tokens, logit = shortlist.top(row.logits, peaks, words, count), row.logits.item
        return [token for token in tokens if logit(token) >= logit(tokens[0]) - depth]


def log_mass(row: Row, mask: Mask | None) -> float:
    """The log-sum-exp of the allowed tokens' logits, ignoring those that are negligible."""
    with row.lock:
        find_peaks(row)
        assert row.peaks is not None
        return shortlist.log_mass(
            row.logits, row.peaks, (mask or Mask.everything(len(row.logits))).words
        )
