"""Which group holds each slot's keys and values, for all layers with the same sliding window."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from gramway.engine.backend import GPU_BATCH
from gramway.engine.sizing import Size
from gramway_mlx.groups import MOST_SPARE, SMALLEST, Group, capacity_for, settle

# Extra tokens that are kept behind a sliding window, so that a few passes can be undone. The same
# margin keeps a slot from moving to another group again straight after a move.
MARGIN = 64


@dataclass(frozen=True)
class Place:
    group: Group
    first: int  # The position of the token in column 0. It is above 0 only with a sliding window.


class Keys:
    def __init__(self, window: int | None) -> None:
        self.window = window
        self._groups: dict[int, Group] = {}  # By capacity.
        self._places: dict[int, Place] = {}  # By slot.

    def oldest_seen(self, position: int) -> int:
        """The first position that a token attends to."""
        return max(position - self.window + 1, 0) if self.window else 0

    def reserve(self, slot: int, length: int, end: int) -> Place:
        """Give a slot that holds `length` tokens room up to the position `end`."""
        if not (place := self._places.get(slot)):
            self._add(slot, length, end)
        elif end > place.first + place.group.capacity:
            self._move(slot, length, end)
        return self._places[slot]

    def arrays(self, layer: Hashable) -> list[list[mx.array]]:
        return [group.arrays.get(layer, []) for group in self._groups.values()]

    def cut(self, slot: int, length: int) -> bool:
        if not (place := self._places.get(slot)):
            return True
        if not length:
            self._places.pop(slot).group.remove(slot)
        elif self.oldest_seen(length) < place.first:
            return False
        elif self._capacity(length - place.first + MARGIN) < place.group.capacity:
            self._move(slot, length, length)
        return True

    def read(self, layer: Hashable, slot: int, length: int) -> Any:
        if not (count := self.worth_keeping(layer, slot, length)):
            return None
        place = self._places[slot]
        end = length - place.first
        return length - count, place.group.read(layer, slot, end - count, end)

    def write(self, layer: Hashable, slot: int, first: int, arrays: list[mx.array]) -> None:
        self.reserve(slot, first, first + arrays[0].shape[2]).group.write(layer, slot, arrays)

    def worth_keeping(self, layer: Hashable, slot: int, length: int) -> int:
        """How many of a slot's last tokens a copy of it needs."""
        place = self._places.get(slot)
        return (
            length - self._oldest_kept(place, length)
            if place and layer in place.group.arrays
            else 0
        )

    def most_tokens(self, size: Size) -> int:
        """The most tokens that all groups together may allocate room for."""
        longest = min(size.context, (self.window or size.context) + MARGIN + GPU_BATCH)
        half_empty = 2 * size.kv_tokens + size.slots * SMALLEST
        return int(min(half_empty, size.slots * self._capacity(longest)) * (1 + MOST_SPARE))

    def _capacity(self, tokens: int) -> int:
        return capacity_for(tokens + MARGIN if self.window else tokens)

    def _oldest_kept(self, place: Place, length: int) -> int:
        return max(place.first, self.oldest_seen(length) - MARGIN)

    def _add(self, slot: int, first: int, end: int) -> Group:
        capacity = self._capacity(end - first)
        group = self._groups.setdefault(capacity, Group(capacity))
        group.add(slot)
        self._places[slot] = Place(group, first)
        return group

    def _move(self, slot: int, length: int, end: int) -> None:
        """Move a slot's tokens to the start of a row that has room up to `end`."""
        old = self._places[slot]
        first = self._oldest_kept(old, length)
        columns = first - old.first, length - old.first
        held = {layer: old.group.read(layer, slot, *columns) for layer in old.group.arrays}
        settle(list(held.values()))
        old.group.remove(slot)
        group = self._add(slot, first, end)
        for layer, arrays in held.items():
            group.write(layer, slot, arrays)
        settle(list(group.arrays.values()))
