"""Choose a token, as a pure function of logits, mask, parameters, history, seed and position."""

import struct
from collections.abc import Sequence
from hashlib import blake2b
from math import isfinite

import numpy as np

from gramway.engine.choosing import shortlist
from gramway.engine.choosing.mask import Mask
from gramway.engine.logits import Logits, Row
from gramway.errors import Code, GramwayError
from gramway.protocol import Sampling

_PLACE = struct.Struct("<3Q")


class Sampler:
    def __init__(self, sampling: Sampling, choice: int, prompt_length: int) -> None:
        self._sampling, self._choice, self._prompt_length = sampling, choice, prompt_length
        self._filters = float(sampling.temperature), sampling.top_k, sampling.top_p, sampling.min_p
        self.adjusts = bool(
            sampling.logit_bias
            or sampling.presence_penalty
            or sampling.frequency_penalty
            or sampling.repetition_penalty != 1
        )

    def draw(self, row: Row, mask: Mask | None, history: Sequence[int]) -> int | None:
        """The token after `history`, which starts with the prompt. None if the mask is empty."""
        key = self._key(len(history) - self._prompt_length) if self._sampling.temperature else 0
        with row.lock:
            logits, peaks = row.logits, row.peaks
            if self.adjusts:
                logits, peaks = self._adjusted(logits, history), None
            words = (mask or Mask.everything(len(logits))).words
            if peaks is None:
                peaks = shortlist.sweep(logits, words)
            token = shortlist.draw(logits, peaks, words, *self._filters, np.uint64(key))
            if token == shortlist.NO_TOKEN:
                largest_of(logits)  # Raises if the cause is a broken row, not an empty mask.
                return None
        return token

    def _key(self, position: int) -> int:
        place = _PLACE.pack(self._sampling.seed % 2**64, self._choice, position)
        return int.from_bytes(blake2b(place, digest_size=8).digest())

    def _adjusted(self, logits: Logits, history: Sequence[int]) -> Logits:
        sampling, scores = self._sampling, logits.copy()
        if bias := sampling.logit_bias:
            scores[list(bias)] += np.fromiter(bias.values(), np.float32)
        if (penalty := sampling.repetition_penalty) != 1:
            seen = np.array(history, np.intp)
            old = scores[seen := seen[seen >= 0]]  # An image's tokens are negative.
            scores[seen] = np.where(old > 0, old / penalty, old * penalty)
        if sampling.presence_penalty or sampling.frequency_penalty:
            output = np.array(history[self._prompt_length :], np.intp)
            seen, counts = np.unique(output, return_counts=True)
            scores[seen] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        return scores


def find_peaks(row: Row) -> None:
    if row.peaks is None:
        row.peaks = shortlist.sweep(row.logits, Mask.everything(len(row.logits)).words)


def largest_of(logits: Logits) -> float:
    """The largest logit. Raises if the row has a NaN, which numpy's `max` propagates."""
    if not isfinite(largest := float(logits.max())):
        raise GramwayError(Code.INTERNAL_ERROR, "The model's logits are not numbers.")
    return largest
