"""A llama.cpp context: its KV cache, and forward passes over it."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from gramway.engine.backend import Chunk, SavedState, do_nothing
from gramway.engine.logits import Logits, Row
from gramway.errors import SetupError
from gramway_llamacpp import native
from gramway_llamacpp.model import Model

Hidden = NDArray[np.float32]

_WHOLE, _WINDOW = lib.LLAMA_STATE_SEQ_FLAGS_NONE, lib.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY


class Context:
    def __init__(self, model: Model, parameters: lib.llama_context_params) -> None:
        handle = lib.llama_init_from_model(model.handle, parameters)
        batch = handle and lib.llama_batch_ext_init(handle)
        memory = handle and lib.llama_get_memory(handle)
        if not handle or not batch or not memory:
            reason = f"llama.cpp can't run {model.path.name}: {native.recent_errors()}"
            raise SetupError(
                f"{reason}. Try a smaller --context, fewer --slots or another --kv-type."
            )
        self.handle, self.memory, self._batch = handle, memory, batch
        self._logits_width = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(model.handle))
        self.hidden_width = lib.llama_model_n_embd_out(model.handle)
        # How many snapshots of a recurrent state llama.cpp keeps, to roll back to.
        self.snapshots: int = lib.llama_n_rs_seq(handle)
        self._slides = bool(model.window)
        # Whether to fork with llama.cpp's own copy, which shares cells. With a split cache, that
        # copy is deferred to the next pass, so a save or a restore in between would get the wrong
        # data. It also misses a pending rollback of a recurrent state.
        self._shares_cells = parameters.kv_unified and not self.snapshots

    def close(self) -> None:
        lib.llama_batch_ext_free(self._batch)
        lib.llama_free(self.handle)

    def run(
        self,
        chunks: Sequence[Chunk],
        states: Iterable[Hidden] = (),
        meanwhile: Callable[[], None] = do_nothing,
    ) -> list[list[Row]]:
        """Run one pass. For MTP layers, `states` has a hidden state to feed with each token."""
        batch, index = self._batch, 0
        lib.llama_batch_ext_clear(batch)
        for chunk in chunks:
            first = index
            for position, token in enumerate(chunk.tokens, chunk.start):
                if (status := lib.llama_batch_ext_add_token(batch, chunk.slot, token)) < 0:
                    raise RuntimeError(f"llama.cpp refused a token ({status})")
                lib.llama_batch_ext_set_pos(batch, index, ctypes.byref(lib.llama_pos(position)))
                index += 1
            for row in chunk.rows:
                lib.llama_batch_ext_set_output_logits(batch, first + row, True)
        for index, state in enumerate(states):
            lib.llama_batch_ext_set_embd_state(batch, index, _embedding(state))
        meanwhile()
        self._decode()
        rows = map(Row, self._logits(sum(len(chunk.rows) for chunk in chunks)))
        return [list(islice(rows, len(chunk.rows))) for chunk in chunks]

    def run_tile(self, slot: int, rows: Hidden, positions: NDArray[np.int32], whole: bool) -> None:
        """One pass over an image's embeddings. If `whole`, they attend to each other."""
        if whole and len(rows) > lib.llama_n_ubatch(self.handle):  # llama.cpp would abort.
            raise RuntimeError(f"A tile of {len(rows)} tokens doesn't fit in one pass.")
        batch = self._batch
        lib.llama_batch_ext_clear(batch)
        for index, (row, position) in enumerate(zip(rows, positions, strict=True)):
            if (status := lib.llama_batch_ext_add_embd(batch, slot, _embedding(row))) < 0:
                raise RuntimeError(f"llama.cpp refused an embedding ({status})")
            lib.llama_batch_ext_set_pos(batch, index, (lib.llama_pos * len(position))(*position))
        lib.llama_set_causal_attn(self.handle, not whole)
        try:
            self._decode()
        finally:
            lib.llama_set_causal_attn(self.handle, True)

    def hidden(self, indices: Sequence[int]) -> Hidden:
        """The hidden states that the last pass gave some of its tokens, as input for MTP layers."""
        rows = np.empty((len(indices), self.hidden_width), np.float32)
        for row, index in zip(rows, indices, strict=True):
            if not (source := lib.llama_get_embeddings_nextn_ith(self.handle, index)):
                raise RuntimeError(f"llama.cpp gave no output: {native.recent_errors()}")
            ctypes.memmove(row.ctypes.data, source, row.nbytes)
        return rows

    def cut(self, slot: int, length: int) -> bool:
        return bool(lib.llama_memory_seq_rm(self.memory, slot, length or -1, -1))

    def fork(self, source: int, target: int) -> None:
        if not self._shares_cells:
            self.restore(target, self.save(source))
            return
        lib.llama_memory_seq_cp(self.memory, source, target, -1, -1)
        # llama.cpp never reuses a shared cell, so the sliding window's small cache would fill up.
        # Give the target its own copy of that part.
        if self._slides:
            self.restore(target, self.save(source, _WINDOW), _WINDOW)

    def saved_size(self, slot: int, part: int = _WHOLE) -> int:
        return int(lib.llama_state_seq_get_size_ext(self.handle, slot, part))

    def save(self, slot: int, part: int = _WHOLE, ending: bytes = b"") -> SavedState:
        """Copy a slot's state. `ending` is appended after llama.cpp's own data."""
        state = bytearray((size := self.saved_size(slot, part)) + len(ending))
        state[size:] = ending
        out = (ctypes.c_uint8 * size).from_buffer(state)
        lib.llama_state_seq_get_data_ext(self.handle, out, len(out), slot, part)
        return state

    def restore(self, slot: int, state: SavedState | memoryview, part: int = _WHOLE) -> None:
        address = np.frombuffer(state, np.uint8).ctypes.data
        data = (ctypes.c_uint8 * len(state)).from_address(address)
        if not lib.llama_state_seq_set_data_ext(self.handle, data, len(data), slot, part):
            raise RuntimeError(f"llama.cpp refused a saved state: {native.recent_errors()}")

    def _decode(self) -> None:
        if status := lib.llama_process(self.handle, lib.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            raise RuntimeError(f"llama.cpp failed to decode ({status}): {native.recent_errors()}")

    def _logits(self, count: int) -> Logits:
        """A view of llama.cpp's output, in the batch's order. It waits for the pass to end."""
        if not (first := lib.llama_get_logits(self.handle)):
            raise RuntimeError(f"llama.cpp gave no output: {native.recent_errors()}")
        return np.ctypeslib.as_array(first, (count, self._logits_width))


def _embedding(row: Hidden) -> lib.llama_embd:
    return lib.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, len(row))
