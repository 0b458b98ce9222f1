"""Turn a rendered prompt into tokens, images included.

An image tile has no real tokens, so it gets negative placeholders that are made from the image's
hash. Slots and the prefix cache can then compare prompts with images like any others.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import groupby
from typing import NamedTuple

import numpy as np
import PIL.Image

from gramway.engine.vision import Pixels, Tile, Vision
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Image

Part = str | int | Image  # Text, a marker token or an image.

# Encoders fail on a tiny image or a thin strip, so those get a white margin.
LEAST_SIDE, MOST_ASPECT = 32, 32


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, as the model is shown it."""

    image: Image

    @cached_property
    def key(self) -> bytes:
        return hashlib.sha256(self.image.data).digest() + bytes([self.image.low_detail])

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.image.width, self.image.height
        least = max(LEAST_SIDE, max(width, height) // MOST_ASPECT)
        return max(width, least), max(height, least)

    def pixels(self) -> Pixels:
        canvas = PIL.Image.new("RGB", self.size, "white")
        canvas.paste(PIL.Image.open(BytesIO(self.image.data)).convert("RGB"))
        return canvas


class PlacedTile(NamedTuple):
    start: int  # The index of its first token in the prompt.
    tile: Tile
    picture: Picture
    number: int  # Its index among the picture's tiles.

    @property
    def end(self) -> int:
        return self.start + self.tile.tokens

    def tokens(self) -> list[int]:
        seed = self.picture.key + str(self.number).encode()
        noise = np.frombuffer(hashlib.shake_128(seed).digest(4 * self.tile.tokens), "<i4")
        return list((noise | np.int32(-(2**31))).tolist())


class Prompt(NamedTuple):
    tokens: list[int]
    tiles: tuple[PlacedTile, ...] = ()

    @property
    def advice_on_images(self) -> str:
        """Sentences to add to the error for a prompt that is too long.

        Empty if it has no images.
        """
        if not self.tiles:
            return ""
        tokens = sum(placed.tile.tokens for placed in self.tiles)
        is_low = all(placed.picture.image.low_detail for placed in self.tiles)
        remedy = "Send fewer" if is_low else 'Send fewer, or set their detail to "low"'
        return f" Images and scanned pages take {tokens} of those tokens. {remedy}."


def tokenize(parts: Iterable[Part], vocabulary: Vocabulary, vision: Vision | None) -> Prompt:
    tokens: list[int] = []
    tiles: list[PlacedTile] = []
    for _, run in groupby(parts, lambda part: isinstance(part, Image)):
        alike = list(run)
        tokens += vocabulary.encode_parts(part for part in alike if not isinstance(part, Image))
        for image in (part for part in alike if isinstance(part, Image)):
            if not vision:
                raise cannot_see(image)
            picture, first = Picture(image), len(tiles)
            for item in vision.lay_out(*picture.size, low_detail=image.low_detail):
                if isinstance(item, Tile):
                    tiles.append(PlacedTile(len(tokens), item, picture, len(tiles) - first))
                tokens += tiles[-1].tokens() if isinstance(item, Tile) else [item]
    return Prompt(tokens, tuple(tiles))


def cannot_see(image: Image) -> GramwayError:
    return GramwayError(
        Code.UNSUPPORTED_BY_MODEL,
        f"This model reads only text, so it can't see {image.place or 'the image'}. "
        "Use a vision model.",
        image.place.partition(" ")[0] or None,
    )
