"""The engine's `Vision`, for any family of models."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import mlx.core as mx

from gramway.engine.identity import digest
from gramway.engine.vision import Pixels, Tile
from gramway_mlx.layers import bytes_in
from gramway_mlx.model import Model
from gramway_mlx.tiles import Embeddings
from gramway_mlx.vision.families import Family


class Encoder:
    def __init__(self, model: Model, family: type[Family]) -> None:
        from gramway_mlx.vision.tower import load_tower

        # A lazy array can only be computed on the thread that made it, and each thread that uses
        # MLX keeps a stream for ever. So one thread does all the encoder's work, loading included.
        self._thread = ThreadPoolExecutor(1, "mlx-vision")
        self._tower = self._thread.submit(load_tower, model).result()
        self._family = family(model, self._tower)
        self.weights_bytes = bytes_in(self._tower.parameters())
        # A saved state that holds an image depends on these.
        self.runtime = f"{version('mlx-vlm')}, {digest(self._family.processor.to_json_string())}"

    def read_weights(self) -> None:
        self._thread.submit(mx.eval, self._tower.parameters()).result()

    def lay_out(self, width: int, height: int, *, low_detail: bool) -> Sequence[int | Tile]:
        return self._family.lay_out(width, height, low_detail)

    def encode(self, pixels: Pixels, *, low_detail: bool) -> Iterator[Embeddings]:
        layout = self.lay_out(*pixels.size, low_detail=low_detail)
        found = self._family.encode(pixels, low_detail)
        for tile in (part for part in layout if isinstance(part, Tile)):
            yield self._thread.submit(_compute_next, found, tile).result()
        if self._thread.submit(next, found, None).result():
            raise RuntimeError("The image encoder gave more tiles than the prompt has room for")


def _compute_next(found: Iterator[Embeddings], tile: Tile) -> Embeddings:
    embeddings = next(found)
    if (count := embeddings.inputs.shape[0]) != tile.tokens:
        raise RuntimeError(f"The image encoder gave {count} tokens for a tile of {tile.tokens}")
    mx.eval(embeddings.inputs, *embeddings.deepstack)
    return embeddings
