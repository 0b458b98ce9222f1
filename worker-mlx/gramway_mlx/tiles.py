"""A tile of an image, as the language model takes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import mlx.core as mx

from gramway.engine.backend import Chunk


@dataclass(frozen=True)
class Embeddings:
    """Each array has a row for each of the tile's tokens."""

    inputs: mx.array
    deepstack: Sequence[mx.array] = ()  # What is added to the output of each of the first layers.
    grid: tuple[int, int] | None = None  # Its rows and columns, if they decide its positions.
    # The layers in which the tile's attention is bidirectional, not causal.
    both_ways: Literal["none", "sliding", "all"] = "none"

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.inputs, *self.deepstack))


def tile_of(chunk: Chunk) -> Embeddings | None:
    return cast(Embeddings, chunk.media.encoded) if chunk.media else None


def part_of_tile(chunk: Chunk) -> slice:
    """Which of its tile's tokens a chunk has."""
    offset = chunk.media.offset if chunk.media else 0
    return slice(offset, offset + len(chunk.tokens))
