"""What mlx-lm's Qwen models leave out, since only images need it: M-RoPE and DeepStack."""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from gramway_mlx.attention import AttentionPass
from gramway_mlx.model import Model
from gramway_mlx.positions import MultimodalRope
from gramway_mlx.tiles import part_of_tile, tile_of


def adapt(model: Model) -> None:
    """Add both to a model. Text still gives the same logits, by the same operations."""
    text = model.config.get("text_config", model.config)
    sections = text["rope_scaling"]["mrope_section"]
    axes = _in_blocks(sections) if "qwen2" in model.config["model_type"] else _in_turns(sections)
    layers = model.network.language_model.model.layers
    for layer in layers:
        if "self_attn" in layer:  # Qwen3.5's other layers are recurrent, and have no positions.
            layer.self_attn.rope = MultimodalRope(layer.self_attn.rope, axes)
    for depth in range(len(model.config["vision_config"].get("deepstack_visual_indexes") or ())):
        layers[depth] = DeepStack(layers[depth], depth)


def _in_blocks(sections: list[int]) -> list[int]:
    return [axis for axis, count in enumerate(sections) for _ in range(count)]


def _in_turns(sections: list[int]) -> list[int]:
    """Interleave time, row and column. Once an axis has had its count, time takes its places."""
    return [i % 3 if i // 3 < sections[i % 3] else 0 for i in range(sum(sections))]


class DeepStack(Module):
    """Wraps a layer, adding features from within the vision tower to a tile's output."""

    def __init__(self, layer: Any, depth: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.layer, self._depth = layer, depth

    def __call__(self, x: mx.array, mask: Any, cache: AttentionPass) -> Any:
        output, chunk = self.layer(x, mask, cache), cache.plan.chunks[0]
        tile = tile_of(chunk)
        return output + tile.deepstack[self._depth][part_of_tile(chunk)] if tile else output
