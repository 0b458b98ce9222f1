"""What the engine needs of a model that can see.

An image takes up a run of a prompt's tokens. Some of them are the model's own markers. The rest
form *tiles*, for which the model is given the image's embeddings in place of tokens. Many models
make one tile of an image, and some cut it into several.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import PIL.Image

Pixels = PIL.Image.Image


@dataclass(frozen=True)
class Tile:
    tokens: int
    whole: bool = False  # Whether its tokens attend to each other, so one chunk must hold them all.


class Encoded(Protocol):
    """A tile's embeddings, with whatever else its backend needs to place them."""

    @property
    def nbytes(self) -> int: ...


@dataclass(frozen=True)
class Media:
    """What a chunk's tokens stand for: the part of a tile that begins at `offset`."""

    encoded: Encoded
    offset: int = 0


class Vision(Protocol):
    """An image encoder.

    With `low_detail`, an image is at most 512 pixels a side, and isn't enlarged to fill tiles.
    """

    def lay_out(self, width: int, height: int, *, low_detail: bool) -> Sequence[int | Tile]:
        """The marker tokens and tiles for an image of this size. Quick, and safe on any thread."""

    def encode(self, pixels: Pixels, *, low_detail: bool) -> Iterator[Encoded]:
        """Yield the embeddings of each tile of an RGB image.

        It runs at the same time as the engine's passes, on a thread that may be new each time. Only
        one image is encoded at a time.
        """
