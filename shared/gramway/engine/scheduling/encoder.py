"""Encode images on a thread of their own, so that no stream waits for an image.

An image is encoded only once a slot needs one of its tiles, so an image in a cached prefix is never
encoded again. The latest embeddings are kept too, for prompts that differ before the same image.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from cachetools import LRUCache

from gramway.engine.prompt.tokens import Picture, PlacedTile
from gramway.engine.vision import Encoded, Vision

KEPT_BYTES = 256 << 20

Key = tuple[str, bytes]  # The owner comes first, so that API keys share nothing.


@dataclass(eq=False)
class Encoding:
    key: Key
    picture: Picture
    tiles: list[Encoded] = field(default_factory=list)  # Those that are ready.
    count: int | None = None  # How many tiles the image has, once that is known.
    error: Exception | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.tiles) == self.count

    def tile(self, number: int) -> Encoded | None:
        """A tile's embeddings, or None until the whole image is encoded.

        Reading early tiles meanwhile would be slower, since both threads would want every core.
        """
        if self.error:
            raise self.error
        return self.tiles[number] if self.is_whole else None


class Encoder:
    """Only the engine's thread calls its methods."""

    def __init__(self, vision: Vision) -> None:
        self._vision = vision
        # Replaced and never mutated, since the encoding thread reads it.
        self._wanted: dict[Key, Encoding] = {}
        self._kept: LRUCache[Key, list[Encoded]] = LRUCache(KEPT_BYTES, _size)
        # The last image that the thread began, even if it is no longer wanted.
        self._latest: Encoding | None = None
        self._thread: threading.Thread | None = None

    def want(self, tiles: Iterable[tuple[str, PlacedTile]]) -> list[Encoding]:
        """Encode these (owner, tile) pairs, which slots need next, and abandon any other image."""
        before, wanted, found = self._wanted, dict[Key, Encoding](), []
        for owner, placed in tiles:
            key = owner, placed.picture.key
            wanted[key] = wanted.get(key) or before.get(key) or self._begin(key, placed.picture)
            found.append(wanted[key])
        self._wanted = wanted
        for key, encoding in before.items():
            if key not in wanted and encoding.is_whole and _size(encoding.tiles) <= KEPT_BYTES:
                self._kept[key] = encoding.tiles
        if self._next() and not (self._thread and self._thread.is_alive()):
            # The thread ends when it is idle, because OpenMP slows every pass for as long as a
            # second thread has its own OpenMP workers.
            self._thread = threading.Thread(target=self._work, name="encoder")
            self._thread.start()
        return found

    def close(self) -> None:
        self._wanted = {}
        if self._thread:
            self._thread.join()

    def _begin(self, key: Key, picture: Picture) -> Encoding:
        # A tile can't be stopped halfway, so a client that gave up and asks again reuses that work.
        if (latest := self._latest) and latest.key == key and not latest.error:
            return latest
        return Encoding(key, picture, tiles := self._kept.get(key, []), len(tiles) or None)

    def _next(self) -> Encoding | None:
        unfinished = (each for each in self._wanted.values() if not each.is_whole)
        return next((each for each in unfinished if not each.error), None)

    def _work(self) -> None:
        while encoding := self._next():
            self._latest = encoding
            try:
                self._encode(encoding)
            except Exception as error:
                encoding.error = error

    def _encode(self, encoding: Encoding) -> None:
        picture, low_detail = encoding.picture, encoding.picture.image.low_detail
        layout = self._vision.lay_out(*picture.size, low_detail=low_detail)
        encoding.count = sum(not isinstance(item, int) for item in layout)
        tiles = self._vision.encode(picture.pixels(), low_detail=low_detail)
        for number, tile in enumerate(tiles):
            # An image that was abandoned and resumed already has its first tiles.
            if number == len(encoding.tiles):
                encoding.tiles.append(tile)
            if encoding.is_whole or encoding not in self._wanted.values():
                return
        raise RuntimeError("The backend encoded fewer tiles than it laid out.")


def _size(tiles: list[Encoded]) -> int:
    return sum(tile.nbytes for tile in tiles)
