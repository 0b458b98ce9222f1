"""The KV cache's storage: slots of similar length share arrays, one row each.

One write and one attention call can then serve all the slots of a group.
"""

from collections.abc import Hashable
from typing import Any

import mlx.core as mx

SMALLEST = 256  # The fewest tokens that a row has room for.
MOST_SPARE = 0.25  # The most free rows that a group keeps, as a share of the rows in use.


def capacity_for(tokens: int) -> int:
    """Capacities are powers of two, so there are few groups."""
    return max(1 << (tokens - 1).bit_length(), SMALLEST)


def settle(arrays: Any) -> None:
    """Compute arrays now and release their inputs, so that MLX can write to those in place."""
    mx.eval(arrays)
    mx.synchronize()


class Group:
    """For each layer, keys and values of the shape [rows, heads, capacity, dimensions]."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.rows: dict[int, int] = {}  # By slot.
        # A layer that reuses another's keys has none.
        self.arrays: dict[Hashable, list[mx.array]] = {}
        self._height = 0

    def add(self, slot: int) -> None:
        if len(self.rows) == self._height:
            self._repack(len(self.rows) + 1)
        row = self.rows[slot] = min(set(range(self._height)) - set(self.rows.values()))
        for arrays in self.arrays.values():
            for array in arrays:
                # Clear the row, since a mask would not hide a NaN that another slot left there.
                array[row] = 0

    def remove(self, slot: int) -> None:
        del self.rows[slot]
        if self._height > len(self.rows) * (1 + MOST_SPARE):
            self._repack(len(self.rows))

    def writable(self, layer: Hashable, like: list[mx.array]) -> list[mx.array]:
        """A layer's arrays. They are created on first use, with the type and shape of `like`."""
        if layer not in self.arrays:
            self.arrays[layer] = [
                mx.zeros((self._height, a.shape[1], self.capacity, a.shape[3]), a.dtype)
                for a in like
            ]
        return self.arrays[layer]

    def read(self, layer: Hashable, slot: int, start: int, end: int) -> list[mx.array]:
        """A copy of some columns.

        Not a view: while one exists, each write copies the whole group.
        """
        row = mx.array([self.rows[slot]])
        return [array[:, :, start:end][row] for array in self.arrays[layer]]

    def write(self, layer: Hashable, slot: int, new: list[mx.array]) -> None:
        row = self.rows[slot]
        for array, part in zip(self.writable(layer, new), new, strict=True):
            array[row : row + 1, :, : part.shape[2]] = part

    def _repack(self, needed: int) -> None:
        """Move the rows in use to arrays with room for `needed`, and a few more."""
        self._height = needed + int(needed * MOST_SPARE / 2)
        kept = [*self.rows.values(), *[0] * (self._height - len(self.rows))]
        self.rows = {slot: row for row, slot in enumerate(self.rows)}
        if not self.rows:
            self.arrays.clear()
        for arrays in self.arrays.values():
            arrays[:] = [array[mx.array(kept)] for array in arrays]
            mx.eval(arrays)  # Layer by layer, so that two copies of the group are never in memory.
