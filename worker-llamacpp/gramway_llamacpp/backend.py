"""The engine's backend contract, on llama.cpp's low-level API."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import llama_cpp as lib

from gramway.engine.backend import (
    BackendOptions,
    Capabilities,
    Chunk,
    Drafter,
    SavedState,
    do_nothing,
)
from gramway.engine.logits import Row
from gramway.engine.sizing import Footprints, Size
from gramway.engine.vision import Vision
from gramway.protocol import SamplingDefaults
from gramway_llamacpp.context import Context
from gramway_llamacpp.device import describe
from gramway_llamacpp.model import Model
from gramway_llamacpp.mtp import NextTokenLayer
from gramway_llamacpp.parameters import drafting, generating, kv_layout, kv_type


class LlamaCpp:
    def __init__(
        self,
        model: Model,
        options: BackendOptions,
        size: Size,
        taken: Footprints,
        sampling: SamplingDefaults,
    ) -> None:
        self._model = model
        self.vocabulary, self.chat_template = model.vocabulary(), model.chat_template(options)
        self._context = Context(model, parameters := generating(model, options, size))
        self._layer: NextTokenLayer | None = None
        if options.mtp:
            self._layer = NextTokenLayer(model, self._context, drafting(model, options, size))
        self.drafter: Drafter | None = self._layer
        self.vision: Vision | None = None
        self.capabilities = self._capabilities(size, parameters.n_batch)
        about = describe(model, options, taken)
        kv_cache = f"{kv_type(model, options)}, {kv_layout(options, model.gpus)}"
        streams = 1 if parameters.kv_unified else size.slots  # A saved state lists them all.
        runtime = f"{about.runtime}, {kv_cache}, {streams}"
        self.description = replace(about, runtime=runtime, kv_cache=kv_cache, sampling=sampling)

    def forward(
        self, chunks: Sequence[Chunk], meanwhile: Callable[[], None] = do_nothing
    ) -> list[list[Row]]:
        # A split cache computes chunks together only while their slots count up by one.
        ordered = sorted(chunks, key=lambda chunk: chunk.slot)
        found = self._context.run(ordered, meanwhile=meanwhile)
        if self._layer:
            self._layer.follow(ordered)
        rows = {chunk.slot: own for chunk, own in zip(ordered, found, strict=True)}
        return [rows[chunk.slot] for chunk in chunks]

    def truncate(self, slot: int, length: int) -> int:
        if not self._window_survives(slot, length) or not self._context.cut(slot, length):
            self._context.cut(slot, length := 0)
        if self._layer:
            self._layer.cut(slot, length)
        return length

    def fork(self, source: int, target: int) -> None:
        self._context.fork(source, target)
        if self._layer:
            self._layer.fork(source, target)

    def saved_size(self, slot: int) -> int:
        return self._context.saved_size(slot)

    def save(self, slot: int) -> SavedState:
        return self._context.save(slot)

    def restore(self, slot: int, state: SavedState) -> None:
        self._context.restore(slot, state)

    def _capabilities(self, size: Size, batch: int) -> Capabilities:
        if self._model.is_stateful():
            snapshots = self._context.snapshots
            truncates, rollback = False, snapshots + 1 if snapshots else 0
        else:  # A window forgets older tokens, though never those that the last chunk needed.
            truncates, rollback = not 0 < self._model.window < size.context, batch
        return Capabilities(
            size.slots, size.context, size.kv_tokens, batch, truncates, truncates, rollback
        )

    def _window_survives(self, slot: int, length: int) -> bool:
        """Whether a sliding window still has all the tokens that a shorter run would attend to."""
        if not (window := self._model.window):
            return True
        oldest: int = lib.llama_memory_seq_pos_min(self._context.memory, slot)
        return oldest <= max(length - window + 1, 0)
