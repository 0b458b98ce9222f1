"""How each family of models puts an image in a prompt, and encodes it.

The markers are those that transformers' processors write, and its image processors cut and scale
the pixels. A family is listed only if its logits have been compared with transformers' own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import mlx.core as mx
import transformers

from gramway.engine.vision import Pixels, Tile
from gramway_mlx.model import Model
from gramway_mlx.tiles import Embeddings
from gramway_mlx.vision import qwen

Layout = list[int | Tile]


class Family(ABC):
    # The class of an image processor in transformers, which must not need torchvision.
    processor_name: ClassVar[str]

    def __init__(self, model: Model, tower: Any) -> None:
        self.model, self.tower, self.config = model, tower, model.config
        self.processor = getattr(transformers, self.processor_name).from_pretrained(model.folder)

    @abstractmethod
    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout: ...

    @abstractmethod
    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]: ...

    def _process(self, pixels: Pixels, **settings: Any) -> Any:
        return self.processor(pixels, return_tensors="np", **settings)

    def _array(self, values: Any) -> mx.array:
        return mx.array(values).astype(self.model.dtype)

    def _tokens(self, text: str) -> list[int]:
        tokenizer = self.model.tokenizer.backend_tokenizer
        return list(tokenizer.encode(text, add_special_tokens=False).ids)


class Idefics3(Family):
    """A grid of square tiles, and then one more that shows the whole image."""

    processor_name = "Idefics3ImageProcessorPil"
    _AROUND = "<fake_token_around_image>"

    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout:
        settings, vision = self._settings(low_detail), self.tower.config.vision_config
        _, rows, columns = self.processor.get_number_of_image_patches(height, width, settings)
        side = vision.image_size // vision.patch_size // self.tower.config.scale_factor
        layout: Layout = []
        before = ""
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                layout += self._tokens(f"{before}{self._AROUND}<row_{row}_col_{column}>")
                layout.append(Tile(side * side))
                before = ""
            before = "\n"
        layout += self._tokens(f"{before * 2}{self._AROUND}<global-img>")
        return [*layout, Tile(side * side), *self._tokens(self._AROUND)]

    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]:
        for square in self._process(pixels, **self._settings(low_detail)).pixel_values[0]:
            features, *_ = self.tower.vision_model(
                self._array(square.transpose(1, 2, 0)[None]), output_hidden_states=True
            )
            yield Embeddings(self.tower.connector(features)[0])

    def _settings(self, low_detail: bool) -> dict[str, bool]:
        return {"do_image_splitting": False} if low_detail else {}


class Qwen(Family):
    """One tile of the image's own shape, whose tokens' positions follow its rows and columns."""

    processor_name = "Qwen2VLImageProcessorPil"
    # The same limit as on llama.cpp. The models allow 16,384, but then a phone's photograph would
    # fill any context.
    MOST_TOKENS = 4096

    def __init__(self, model: Model, tower: Any) -> None:
        super().__init__(model, tower)
        self._merge, size = self.processor.merge_size, self.processor.size
        most_pixels = self.MOST_TOKENS * (self._merge * self.processor.patch_size) ** 2
        size.longest_edge = min(size.longest_edge, most_pixels)  # Despite its name, an area.
        self._markers = self.config["vision_start_token_id"], self.config["vision_end_token_id"]
        qwen.adapt(model)

    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout:
        patches = self.processor.get_number_of_image_patches(height, width, {})
        return [self._markers[0], Tile(patches // self._merge**2), self._markers[1]]

    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]:
        given = self._process(pixels)
        shape = given.image_grid_thw
        found = self.tower.vision_tower(self._array(given.pixel_values), mx.array(shape))
        inputs, deepstack = found if isinstance(found, tuple) else (found, ())
        _, rows, columns = (shape[0] // self._merge).tolist()
        yield Embeddings(inputs, deepstack, grid=(rows, columns))


class Gemma3(Family):
    """One square tile, whose tokens attend to each other."""

    processor_name = "Gemma3ImageProcessorPil"

    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout:
        tile = Tile(self.tower.multi_modal_projector.tokens_per_side**2, whole=True)
        return [*self._tokens("\n\n<start_of_image>"), tile, *self._tokens("<end_of_image>\n\n")]

    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]:
        square = self._process(pixels, do_pan_and_scan=False).pixel_values.transpose(0, 2, 3, 1)
        features, *_ = self.tower.vision_tower(self._array(square), output_hidden_states=True)
        inputs = self.tower.multi_modal_projector(features)[0]
        # The language model multiplies all its inputs by this scale, but only text should be
        # scaled.
        scale = mx.array(inputs.shape[1] ** 0.5, mx.bfloat16).astype(inputs.dtype)
        yield Embeddings(inputs / scale, both_ways="all")


class Gemma4(Family):
    """One tile of the image's own shape. In the larger models its tokens attend to each other."""

    processor_name = "Gemma4ImageProcessorPil"

    def __init__(self, model: Model, tower: Any) -> None:
        super().__init__(model, tower)
        self._whole = self.config["text_config"].get("use_bidirectional_attention") == "vision"
        self._markers = self.config["boi_token_id"], self.config["eoi_token_id"]

    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout:
        # Imported here, since it is slow to import, and older releases of transformers lack it.
        from transformers.models.gemma4.image_processing_pil_gemma4 import (
            get_aspect_ratio_preserving_size,
        )

        patch, pool = self.processor.patch_size, self.processor.pooling_kernel_size
        most_patches = self.processor.max_soft_tokens * pool**2
        size = get_aspect_ratio_preserving_size(height, width, patch, most_patches, pool)
        tile = Tile(math.prod(size) // (patch * pool) ** 2, self._whole)
        return [self._markers[0], tile, self._markers[1]]

    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]:
        given = self._process(pixels)
        places = mx.array(given.image_position_ids)
        inputs = self.tower.encode_image(self._array(given.pixel_values), places)[0]
        inputs = inputs.astype(self.model.dtype) / inputs.shape[1] ** 0.5  # As for Gemma 3.
        yield Embeddings(inputs, both_ways="sliding" if self._whole else "none")


class Pixtral(Family):
    """One tile of the image's own shape, which holds the marker that ends each of its rows."""

    processor_name = "PixtralImageProcessorPil"

    def __init__(self, model: Model, tower: Any) -> None:
        super().__init__(model, tower)
        merge = getattr(tower.config, "spatial_merge_size", 1)
        # The side of one token's square, in pixels.
        self._side = tower.config.vision_config.patch_size * merge
        (self._row_end,), (self._end,) = self._tokens("[IMG_BREAK]"), self._tokens("[IMG_END]")

    def lay_out(self, width: int, height: int, low_detail: bool) -> Layout:
        rows, columns = self._grid(width, height)
        return [Tile(rows * (columns + 1) - 1), self._end]

    def encode(self, pixels: Pixels, low_detail: bool) -> Iterator[Embeddings]:
        rows, columns = self._grid(*pixels.size)
        height, width = rows * self._side, columns * self._side
        scaled = pixels.resize((width, height), self.processor.resample)
        values = self._process(scaled, do_resize=False).pixel_values.transpose(0, 2, 3, 1)
        _, layers = self.tower.vision_tower(self._array(values), output_hidden_states=True)
        cells = self._project(layers[self.tower.vision_feature_layer][0], height, width)
        ends = self.model.embed(mx.full((rows, 1), self._row_end))
        inputs = mx.concatenate([cells.reshape(rows, columns, -1).astype(ends.dtype), ends], axis=1)
        yield Embeddings(inputs.flatten(0, 1)[:-1])

    def _project(self, features: mx.array, height: int, width: int) -> Any:
        return self.tower.multi_modal_projector(features)

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        shrink = max(max(width, height) / self.processor.size.longest_edge, 1)
        rows, columns = (math.ceil(int(side / shrink) / self._side) for side in (height, width))
        return rows, columns


class Mistral3(Pixtral):
    """Its projector merges neighbouring patches into one token."""

    def _project(self, features: mx.array, height: int, width: int) -> Any:
        return self.tower.multi_modal_projector(features, [(height, width)])


FAMILIES: dict[str, type[Family]] = {
    **dict.fromkeys(("idefics3", "smolvlm"), Idefics3),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"), Qwen),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), Qwen),
    "gemma3": Gemma3,
    "gemma4": Gemma4,
    "mistral3": Mistral3,
    "pixtral": Pixtral,
}
