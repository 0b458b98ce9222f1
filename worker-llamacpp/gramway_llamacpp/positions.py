"""Where each of a slot's tokens stands, once the slot holds an image.

llama.cpp knows a token by its position, and the engine by its index. With M-RoPE, as in Qwen's
models, the tokens of a tile lie on a grid and take fewer positions than their number. So the text
after a tile has positions below its indices.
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
    positions: NDArray[np.int32]  # Four for each token, if the tile came first in its slot.
    moves: NDArray[np.int32]  # 1 for those that grow with the tile's own position, or else 0.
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
    """Those of one slot."""

    tiles: tuple[_Held, ...] = ()

    def of(self, index: int) -> int:
        """The position of a text token, or of a tile by its first token."""
        return index - sum(each.tokens - each.span for each in self.tiles if each.start < index)

    def adding(self, start: int, tile: EncodedTile) -> "Positions":
        return Positions((*self.cut(start).tiles, _Held(start, len(tile.rows), tile.span)))

    def outside_tiles(self, length: int) -> int:
        """The nearest length that doesn't end inside a tile, whose tokens may share a position."""
        inside = (each.start for each in self.tiles if 0 < length - each.start < each.tokens)
        return next(inside, length)

    def cut(self, length: int) -> "Positions":
        return Positions(tuple(each for each in self.tiles if each.start < length))

    def packed(self) -> bytes:
        """To go at the end of a saved state."""
        return b"".join(_TILE.pack(*each) for each in self.tiles) + _COUNT.pack(len(self.tiles))

    @staticmethod
    def unpack(state: memoryview) -> tuple[memoryview, "Positions"]:
        """Take them off the end of a saved state."""
        (count,) = _COUNT.unpack(state[-_COUNT.size :])
        end = len(state) - _COUNT.size - count * _TILE.size
        tiles = _TILE.iter_unpack(state[end : -_COUNT.size])
        return state[:end], Positions(tuple(map(_Held._make, tiles)))
