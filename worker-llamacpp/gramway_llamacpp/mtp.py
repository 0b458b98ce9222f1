"""Multi-token prediction (MTP): a model's own extra next-token layer, used as a drafter.

The layer reads a token together with the hidden state of the token before it, and gives the logits
of the token after it. After each of the model's passes, it reads the same tokens with the model's
hidden states. To guess further ahead, it uses its own hidden states.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

import llama_cpp as lib
import numpy as np

from gramway.engine.backend import Chunk
from gramway.engine.logits import Row
from gramway_llamacpp.context import Context, Hidden
from gramway_llamacpp.model import Model


@dataclass
class _Slot:
    length: int = 0  # How many tokens the layer has read.
    hidden: dict[int, Hidden] = field(default_factory=dict)  # For the latest positions.


class NextTokenLayer:
    def __init__(self, model: Model, target: Context, parameters: lib.llama_context_params) -> None:
        self._target, self._context = target, Context(model, parameters)
        lib.llama_set_embeddings_nextn(target.handle, True, False)
        lib.llama_set_embeddings_nextn(self._context.handle, True, True)
        self._slots: dict[int, _Slot] = defaultdict(_Slot)
        # Stands in for a hidden state that is missing after a restore or a long truncation. That
        # only makes some guesses worse.
        self._blank = np.zeros(target.hidden_width, np.float32)

    def follow(self, chunks: Sequence[Chunk], skipped: Container[int]) -> None:
        """Read the chunks that the model has just read, except for the slots in `skipped`."""
        fresh = iter(self._target.hidden(range(sum(len(chunk.tokens) for chunk in chunks))))
        states = []
        for chunk in chunks:
            before, end = chunk.start - 1, chunk.start + len(chunk.tokens)
            hidden = {before: self._slots[chunk.slot].hidden.get(before, self._blank)}
            hidden.update(zip(range(chunk.start, end), fresh, strict=False))
            if chunk.slot not in skipped:
                self._context.cut(chunk.slot, chunk.start)
                self._slots[chunk.slot] = _Slot(end, hidden)
                states += [hidden[position] for position in range(before, end - 1)]
        if followed := [replace(chunk, rows=()) for chunk in chunks if chunk.slot not in skipped]:
            self._context.run(followed, states)

    def predict(self, runs: Mapping[int, Sequence[int]]) -> dict[int, Row]:
        found, slots, order = {}, self._slots, sorted(runs)
        while behind := {s: slots[s].length for s in order if slots[s].length < len(runs[s])}:
            chunks = [Chunk(slot, at, [runs[slot][at]], [0]) for slot, at in behind.items()]
            states = [slots[slot].hidden.get(at - 1, self._blank) for slot, at in behind.items()]
            logits = self._context.run(chunks, states)
            hidden = self._context.hidden(range(len(chunks)))
            for (slot, at), rows, state in zip(behind.items(), logits, hidden, strict=True):
                rows[0].detach()  # The next pass, for another slot, would overwrite the row.
                found[slot], slots[slot].hidden[at], slots[slot].length = rows[0], state, at + 1
        return found

    def cut(self, slot: int, length: int) -> None:
        self._context.cut(slot, length)
        hidden = self._slots[slot].hidden
        self._slots[slot] = _Slot(length, {at: hidden[at] for at in hidden if at < length})

    def fork(self, source: int, target: int) -> None:
        self._context.fork(source, target)
        self._slots[target] = replace(self._slots[source], hidden=dict(self._slots[source].hidden))
