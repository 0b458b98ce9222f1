"""Attention for a batch of slots, without copying their keys into one array.

A model expects one array of keys for the whole batch, and is given one. But MLX is lazy and
computes an array only if it is used, and `attend` uses each group's own arrays instead (see
`groups`). So the batch's keys are only copied together for a model that does something else with
them.
"""

import sys
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.base import scaled_dot_product_attention

from gramway.engine.backend import Chunk
from gramway.engine.sizing import Size
from gramway_mlx.plan import Plan, Planner


class Attention:
    recurrent = False

    def __init__(self, planner: Planner) -> None:
        self._planner, self._keys, self.window = planner, planner.keys, planner.keys.window
        self.token_bytes = 0  # It stays 0 for a layer that reuses another layer's keys.

    def begin(self, chunks: Sequence[Chunk]) -> "AttentionPass":
        return AttentionPass(self, self._planner.plan(chunks))

    def end(self) -> Any:
        self._planner.forget()
        return self._keys.arrays(self)

    def cut(self, slot: int, length: int) -> bool:
        return self._keys.cut(slot, length)

    def read(self, slot: int, length: int) -> Any:
        return self._keys.read(self, slot, length)

    def write(self, slot: int, state: Any) -> Any:
        if state:
            self._keys.write(self, slot, *state)
        return self._keys.arrays(self)

    def saved_size(self, slot: int, length: int) -> int:
        return self._keys.worth_keeping(self, slot, length) * self.token_bytes

    def most_bytes(self, size: Size) -> int:
        return self._keys.most_tokens(size) * self.token_bytes


class AttentionPass:
    """What mlx-lm's models ask of a key-value cache, for the length of one pass."""

    def __init__(self, layer: Attention, plan: Plan) -> None:
        self._layer, self.plan, self.offset = layer, plan, plan.offset
        self.views: list[list[mx.array]] = []  # Each span's keys and values.

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        layer, spans, new = self._layer, self.plan.spans, [keys, values]
        layer.token_bytes = (keys.nbytes + values.nbytes) // (keys.shape[0] * keys.shape[2])
        for span in spans:
            for array, part in zip(span.group.writable(layer, new), new, strict=True):
                array[span.target] = part[span.source]
        # Take the views only after all writes. A write while a view exists would copy the whole
        # group.
        self.views = [[array[span.view] for array in span.group.arrays[layer]] for span in spans]
        self.offset = self.offset + keys.shape[2]
        self.keys, self.values = map(self.plan.stack, zip(*self.views, strict=True))
        return self.keys_and_values()

    def keys_and_values(self) -> tuple[mx.array, mx.array]:
        return self.keys, self.values

    def make_mask(
        self, width: int, return_array: bool = False, window_size: int | None = None
    ) -> mx.array | str | None:
        return self.plan.mask(width, return_array, window_size)


def install(network: Any) -> None:
    """Make a network's layers call `attend` in place of mlx-lm's own function."""
    name = scaled_dot_product_attention.__name__
    for layer in network.modules():
        source = sys.modules[type(layer).__module__]
        if getattr(source, name, None) is scaled_dot_product_attention:
            setattr(source, name, attend)


def attend(
    queries: mx.array,
    keys: mx.array,
    values: mx.array,
    cache: Any,
    scale: float,
    mask: Any,
    sinks: mx.array | None = None,
) -> mx.array:
    is_batch = isinstance(cache, AttentionPass) and cache.views and len(cache.plan.chunks) > 1
    if not (is_batch and keys is cache.keys and values is cache.values and _has_rows(mask, keys)):
        return scaled_dot_product_attention(queries, keys, values, cache, scale, mask, sinks)
    plan: Plan = cache.plan
    outputs = [
        mx.fast.scaled_dot_product_attention(
            queries[span.queries], *views, scale=scale, mask=own_mask, sinks=sinks
        )
        for span, views, own_mask in zip(plan.spans, cache.views, plan.split(mask), strict=True)
    ]
    return plan.join(outputs)


def _has_rows(mask: Any, keys: mx.array) -> bool:
    return isinstance(mask, mx.array) and mask.ndim == 4 and mask.shape[0] == keys.shape[0]
