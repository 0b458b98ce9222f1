"""A smaller model with the same vocabulary, as a drafter."""

from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from gramway.engine.backend import Backend, Chunk
from gramway.engine.identity import fingerprint
from gramway.engine.logits import Row
from gramway.engine.scheduling.slots import shared_length
from gramway.errors import SetupError


class DraftModel:
    def __init__(self, backend: Backend, target: Backend) -> None:
        name = f"The draft model, {backend.description.summary},"
        if fingerprint(backend).vocabulary != fingerprint(target).vocabulary:
            raise SetupError(f"{name} has another vocabulary than {target.description.summary}.")
        if not backend.capabilities.drafting:
            raise SetupError(f"{name} has a recurrent state, so it can't take a wrong guess back.")
        self._backend, self._width = backend, len(target.vocabulary.pieces)
        self._held: dict[int, array[int]] = defaultdict(lambda: array("i"))

    def predict(self, runs: Mapping[int, Sequence[int]]) -> dict[int, Row]:
        backend, chunks = self._backend, []
        room, last = backend.capabilities.batch, len(backend.vocabulary.pieces) - 1
        runs = self._fitting(runs)
        for slot, run in runs.items():
            self._cut(slot, min(shared_length(self._held[slot], array("i", run)), len(run) - 1))
        for slot in sorted(runs, key=lambda slot: len(runs[slot]) - len(self._held[slot])):
            start = len(self._held[slot])
            if tokens := runs[slot][start : start + room]:
                rows = [len(tokens) - 1] if start + len(tokens) == len(runs[slot]) else []
                # The two models may pad their vocabularies to different widths.
                chunks.append(Chunk(slot, start, [min(token, last) for token in tokens], rows))
                self._held[slot].extend(tokens)
                room -= len(tokens)
        try:
            found = zip(chunks, backend.forward(chunks), strict=True)
        except Exception:
            for slot in self._held:
                self._cut(slot, 0)
            raise
        return {chunk.slot: self._widened(rows[0]) for chunk, rows in found if chunk.rows}

    def _fitting(self, runs: Mapping[int, Sequence[int]]) -> Mapping[int, Sequence[int]]:
        """The runs that fit the draft model's KV cache together. Empties other slots if need be."""
        room, fitting = self._backend.capabilities.kv_tokens, {}
        for slot, run in runs.items():
            if len(run) <= room:
                fitting[slot], room = run, room - len(run)
        for slot, held in self._held.items():
            if slot not in fitting:
                if len(held) > room:
                    self._cut(slot, 0)
                room -= len(held)
        return fitting

    def _cut(self, slot: int, length: int) -> None:
        del self._held[slot][self._backend.truncate(slot, length) :]

    def _widened(self, row: Row) -> Row:
        if (lacking := self._width - len(row.logits)) == 0:
            return row
        return Row(np.pad(row.logits[: self._width], (0, max(lacking, 0)), constant_values=-1e9))
