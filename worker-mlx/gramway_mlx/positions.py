"""Tokens' positions, which are their indices unless the model has multimodal RoPE (M-RoPE).

There, a token has three positions: a time, a row and a column. For text they are equal. A tile of 2
by 3 tokens that starts at position 10 has the time 10, the rows 10 and 11, and the columns 10 to
12. The text after it goes on from 13, where its index is 16. So it is *shifted* by -3.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from gramway.engine.backend import Chunk
from gramway_mlx.tiles import part_of_tile, tile_of

Shifts = list[tuple[int, int]]  # For each tile, the index at which it ends, and the shift after it.


class Positions:
    def __init__(self) -> None:
        self.shifts: dict[int, Shifts] = defaultdict(list)  # By slot.

    def advance(self, chunks: Sequence[Chunk]) -> int | mx.array | None:
        """The offset to give RoPE for this pass, or None to use where the chunks start.

        For a tile on a grid, the result is every token's three positions, of the shape [3, tokens].
        """
        first, tile = chunks[0], tile_of(chunks[0])
        if tile and tile.grid:
            return self._advance_in_grid(first, *tile.grid)
        if not any(self.shifts[chunk.slot] for chunk in chunks):
            return None
        starts = [chunk.start + self._shift(chunk.slot) for chunk in chunks]
        return mx.array(starts) if len(chunks) > 1 else starts[0]

    def cut(self, slot: int, length: int) -> None:
        self.shifts[slot] = [(end, shift) for end, shift in self.shifts[slot] if end <= length]

    def _shift(self, slot: int) -> int:
        return self.shifts[slot][-1][1] if self.shifts[slot] else 0

    def _advance_in_grid(self, chunk: Chunk, rows: int, columns: int) -> mx.array:
        part, shift = part_of_tile(chunk), self._shift(chunk.slot)
        if part.stop == rows * columns:
            after = shift + max(rows, columns) - rows * columns
            self.shifts[chunk.slot].append((chunk.start + len(chunk.tokens), after))
        cells = mx.arange(part.start, part.stop)
        corner = chunk.start - part.start + shift
        return mx.stack([mx.zeros_like(cells), cells // columns, cells % columns]) + int(corner)


class MultimodalRope(Module):
    """A model's own RoPE, which also takes three positions for each token."""

    def __init__(self, rope: Any, axes: Sequence[int]) -> None:
        """`axes` says which position each frequency uses: time (0), row (1) or column (2)."""
        super().__init__()  # type: ignore[no-untyped-call]
        if 2 * len(axes) != rope.dims:
            raise ValueError(f"mrope_section must add up to {rope.dims // 2}")
        self.rope, self._axes = rope, tuple(axes)

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> Any:
        if isinstance(offset, int) or offset.ndim < 2:
            return self.rope(x, offset=offset)
        # RoPE takes one offset for each row of a batch, so each token becomes a row.
        time, row, column = (self.rope(x.swapaxes(0, 2), offset=offset[i]) for i in range(3))
        not_turned = (0,) * (x.shape[-1] - 2 * len(self._axes))
        axis = mx.array(2 * self._axes + not_turned)
        return mx.where(axis == 0, time, mx.where(axis == 1, row, column)).swapaxes(0, 2)
