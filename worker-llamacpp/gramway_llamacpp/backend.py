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
from gramway.engine.identity import content_hash
from gramway.engine.logits import Row
from gramway.engine.sizing import Footprints, Size
from gramway.engine.vision import Media
from gramway.protocol import SamplingDefaults
from gramway_llamacpp.context import Context
from gramway_llamacpp.device import describe
from gramway_llamacpp.model import Model
from gramway_llamacpp.mtp import NextTokenLayer
from gramway_llamacpp.parameters import drafting, generating, kv_layout, kv_type, pass_size
from gramway_llamacpp.positions import EncodedTile, Positions
from gramway_llamacpp.sight import Sight, load_encoder

_TEXT = Positions()


class LlamaCpp:
    def __init__(
        self,
        model: Model,
        options: BackendOptions,
        size: Size,
        taken: Footprints,
        sampling: SamplingDefaults,
        sight: Sight,
    ) -> None:
        self._model = model
        self.vocabulary, self.chat_template = model.vocabulary(), model.chat_template(options)
        self.vision, sight = load_encoder(sight, model, options)
        parameters = generating(model, options, size, sight.whole_tile)
        self._context = Context(model, parameters)
        self._positions: dict[int, Positions] = {}  # Only for the slots that hold an image.
        self._layer: NextTokenLayer | None = None
        if options.mtp:
            self._layer = NextTokenLayer(model, self._context, drafting(model, options, size))
        self.drafter: Drafter | None = self._layer
        self.capabilities = self._capabilities(size, pass_size(model, size))
        about = describe(model, options, taken)
        kv_cache = f"{kv_type(model, options)}, {kv_layout(options, model.gpus)}"
        # A saved state lists every stream, so their number is part of its format.
        streams = 1 if parameters.kv_unified else size.slots
        encoder = content_hash(filter(None, [sight.path]))
        self.description = replace(
            about,
            runtime=f"{about.runtime}, {kv_cache}, {streams}, {encoder}",
            warnings=about.warnings + sight.warnings,
            kv_cache=kv_cache,
            sampling=sampling,
        )

    def forward(
        self, chunks: Sequence[Chunk], meanwhile: Callable[[], None] = do_nothing
    ) -> list[list[Row]]:
        # With a split cache, llama.cpp batches chunks only while their slot numbers are
        # consecutive.
        texts = sorted([chunk for chunk in chunks if not chunk.media], key=lambda chunk: chunk.slot)
        if len(texts) < len(chunks):
            meanwhile()
            meanwhile = do_nothing
            # Tiles go first, since a later pass would overwrite the text's logits.
            for chunk in chunks:
                if chunk.media:
                    self._run_tile(chunk, chunk.media)
        found = self._context.run([*map(self._placed, texts)], (), meanwhile) if texts else []
        if self._layer and texts:
            self._layer.follow(texts, skipped=self._positions)
        rows = {chunk.slot: own for chunk, own in zip(texts, found, strict=True)}
        return [rows.get(chunk.slot, []) for chunk in chunks]

    def truncate(self, slot: int, length: int) -> int:
        positions = self._positions.get(slot, _TEXT)
        end = positions.of(length := positions.outside_tiles(length))
        if not self._window_survives(slot, end) or not self._context.cut(slot, end):
            self._context.cut(slot, length := 0)
        self._place(slot, positions.cut(length))
        if self._layer:
            self._layer.cut(slot, length)
        return length

    def fork(self, source: int, target: int) -> None:
        self._context.fork(source, target)
        self._place(target, self._positions.get(source, _TEXT))
        if self._layer:
            self._layer.fork(source, target)

    def saved_size(self, slot: int) -> int:
        return self._context.saved_size(slot) + len(self._positions.get(slot, _TEXT).packed())

    def save(self, slot: int) -> SavedState:
        return self._context.save(slot, ending=self._positions.get(slot, _TEXT).packed())

    def restore(self, slot: int, state: SavedState) -> None:
        own, positions = Positions.unpack(memoryview(state))
        self._context.restore(slot, own)
        self._place(slot, positions)

    def _run_tile(self, chunk: Chunk, media: Media) -> None:
        tile, start = media.encoded, chunk.start - media.offset
        assert isinstance(tile, EncodedTile)
        self._place(
            chunk.slot, placed := self._positions.get(chunk.slot, _TEXT).adding(start, tile)
        )
        part = slice(media.offset, media.offset + len(chunk.tokens))
        positions = tile.positions[part] + tile.moves[part] * placed.of(start)
        self._context.run_tile(chunk.slot, tile.rows[part], positions, tile.whole)

    def _placed(self, chunk: Chunk) -> Chunk:
        """The same chunk of text, with `start` changed from an index to a position."""
        positions = self._positions.get(chunk.slot)
        return replace(chunk, start=positions.of(chunk.start)) if positions else chunk

    def _place(self, slot: int, positions: Positions) -> None:
        if positions.tiles:
            self._positions[slot] = positions
        else:
            self._positions.pop(slot, None)

    def _capabilities(self, size: Size, batch: int) -> Capabilities:
        if self._model.is_stateful():
            snapshots = self._context.snapshots
            truncates, rollback = False, snapshots + 1 if snapshots else 0
        else:  # A sliding window forgets older tokens, but never those that the last chunk needed.
            truncates, rollback = not 0 < self._model.window < size.context, batch
        return Capabilities(
            size.slots, size.context, size.kv_tokens, batch, truncates, truncates, rollback
        )

    def _window_survives(self, slot: int, length: int) -> bool:
        """Whether a sliding window still has every token needed to continue from `length`."""
        if not (window := self._model.window):
            return True
        oldest: int = lib.llama_memory_seq_pos_min(self._context.memory, slot)
        return oldest <= max(length - window + 1, 0)
