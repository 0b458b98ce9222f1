"""Convert a token's index to its position, in a slot that holds an image.

The engine counts tokens by index, and llama.cpp by position. With multimodal RoPE (M-RoPE), as in
Qwen's models, a tile's tokens lie on a grid and take fewer positions than there are tokens. So the
text after a tile has positions that are lower than its indices.
"""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_COUNT, _TILE = struct.Struct("<I"), struct.Struct("<3I")


@dataclass(frozen=True, eq=False)
class EncodedTile:
    rows: NDArray[np.float32]  # An embedding for each token.
    # Four for each token, as they would be if the tile began at position 0.
    positions: NDArray[np.int32]
    # 1 for each of those that shifts with the tile's own position, and 0 for the others.
    moves: NDArray[np.int32]
    span: int  # How many positions it takes.
    whole: bool

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes


class _Held(NamedTuple):
    start: int
    tokens: int
    span: int


@dataclass(frozen=True)
class Positions:
    """The tiles in one slot, which determine its tokens' positions."""

    tiles: tuple[_Held, ...] = ()

    def of(self, index: int) -> int:
        """The position of a text token, or of a tile by its first token."""
        return index - sum(each.tokens - each.span for each in self.tiles if each.start < index)

    def adding(self, start: int, tile: EncodedTile) -> "Positions":
        return Positions((*self.cut(start).tiles, _Held(start, len(tile.rows), tile.span)))

    def outside_tiles(self, length: int) -> int:
        """Move `length` back to a tile's start if it is inside one.

        A tile's tokens may share a position.
        """
        inside = (each.start for each in self.tiles if 0 < length - each.start < each.tokens)
        return next(inside, length)

    def cut(self, length: int) -> "Positions":
        return Positions(tuple(each for each in self.tiles if each.start < length))

    def packed(self) -> bytes:
        """The tiles as bytes, to append to a saved state."""
        return b"".join(_TILE.pack(*each) for each in self.tiles) + _COUNT.pack(len(self.tiles))

    @staticmethod
    def unpack(state: memoryview) -> tuple[memoryview, "Positions"]:
        """Split a saved state into llama.cpp's own data and the positions."""
        (count,) = _COUNT.unpack(state[-_COUNT.size :])
        end = len(state) - _COUNT.size - count * _TILE.size
        tiles = _TILE.iter_unpack(state[end : -_COUNT.size])
        return state[:end], Positions(tuple(map(_Held._make, tiles)))
