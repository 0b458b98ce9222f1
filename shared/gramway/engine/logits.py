"""A row of logits, one for each token of the vocabulary, read without copying it.

A row is divided into blocks of `BLOCK` tokens, and a block's largest logit is its *peak*. One sweep
over the row finds the peaks. Sampling then reads only the few blocks with high peaks.
"""

import threading

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]

BLOCK = 64  # As many tokens as one word of a mask has bits.


class Row:
    __slots__ = ("_borrowed", "lock", "logits", "peaks")

    def __init__(self, logits: Logits, peaks: Logits | None = None) -> None:
        """`logits` may be a view of the backend's own memory, which its next pass overwrites.

        A backend that can compute `peaks` on its device passes them, which saves the sweep.
        """
        self.logits, self.peaks = logits, peaks
        self.lock = threading.Lock()  # Hold it to read `logits` off the engine's thread.
        self._borrowed = True

    def detach(self) -> None:
        """Copy the logits, so that they outlast the next pass."""
        with self.lock:
            if self._borrowed:
                self.logits, self._borrowed = self.logits.copy(), False
