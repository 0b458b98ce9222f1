"""A model's image encoder: the `mmproj` file that llama.cpp's libmtmd runs."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import llama_cpp as lib
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from numpy.typing import NDArray

from gramway.engine.backend import BackendOptions
from gramway.engine.sizing import Footprint, Footprints, together
from gramway.engine.vision import Pixels, Tile
from gramway.errors import SetupError
from gramway_llamacpp import native
from gramway_llamacpp.device import thread_count
from gramway_llamacpp.footprint import MAP_WORDS, map_entries
from gramway_llamacpp.model import Model
from gramway_llamacpp.positions import EncodedTile

# It is only exported under its C++ name.
_USAGE = "_Z21mtmd_get_memory_usagePKc19mtmd_context_params"
_OVERVIEW = b"<global-img>"  # SmolVLM's last tile follows this, and shows the whole image.

Run = list[int] | mtmd.mtmd_input_chunk_p  # Marker tokens, or a tile.


class _Usage(ctypes.Structure):
    _fields_ = [
        ("bytes_by_device", ctypes.c_size_t * MAP_WORDS),
        ("most_tokens", ctypes.c_int),
        ("attends_both_ways", ctypes.c_bool),
    ]


def demands(path: Path, model: Model, options: BackendOptions) -> tuple[Footprints, int]:
    """The encoder's memory, and the most tokens in a tile that must be fed whole.

    Reads no weights.
    """
    measure = getattr(mtmd._libmtmd, _USAGE)
    measure.argtypes, measure.restype = [ctypes.c_char_p, mtmd.mtmd_context_params], _Usage
    usage = measure(bytes(path), _parameters(model, options))
    if not (entries := list(map_entries(usage.bytes_by_device, 2))):
        raise SetupError(f"llama.cpp can't load {path.name}: {native.recent_errors()}")
    memory = together(*({native.memory_of(device): Footprint(size)} for device, size in entries))
    return memory, max(usage.most_tokens, 0) * usage.attends_both_ways


class Projector:
    def __init__(self, path: Path, model: Model, options: BackendOptions) -> None:
        handle = mtmd.mtmd_init_from_file(bytes(path), model.handle, _parameters(model, options))
        if not handle:
            raise SetupError(f"llama.cpp can't load {path.name}: {native.recent_errors()}")
        if not mtmd.mtmd_support_vision(handle):
            mtmd.mtmd_free(handle)
            raise SetupError(f"{path.name} is not for images")
        self._handle, self._model = handle, model
        self._width: int = lib.llama_model_n_embd_inp(model.handle)

    def lay_out(self, width: int, height: int, *, low_detail: bool) -> list[int | Tile]:
        layout: list[int | Tile] = []
        with self._runs(width, height, None, low_detail) as runs:
            for run in runs:
                layout += run if isinstance(run, list) else [self._tile(run)]
        return layout

    def encode(self, pixels: Pixels, *, low_detail: bool) -> Iterator[EncodedTile]:
        with self._runs(*pixels.size, pixels.tobytes(), low_detail) as runs:
            for chunk in (run for run in runs if not isinstance(run, list)):
                if mtmd.mtmd_encode_chunk(self._handle, chunk):
                    raise RuntimeError(f"llama.cpp failed to encode: {native.recent_errors()}")
                tile, output = self._tile(chunk), mtmd.mtmd_get_output_embd(self._handle)
                assert output
                rows = np.ctypeslib.as_array(output, (tile.tokens, self._width)).copy()
                positions = self._positions(chunk, tile, 0)
                moves = self._positions(chunk, tile, 1) - positions
                span = mtmd.mtmd_input_chunk_get_n_pos(chunk)
                yield EncodedTile(rows, positions, moves, span, tile.whole)

    def _tile(self, chunk: mtmd.mtmd_input_chunk_p) -> Tile:
        whole = mtmd.mtmd_decode_use_non_causal(self._handle, chunk)
        return Tile(mtmd.mtmd_input_chunk_get_n_tokens(chunk), whole)

    def _positions(self, chunk: mtmd.mtmd_input_chunk_p, tile: Tile, first: int) -> NDArray[Any]:
        """Each token's four M-RoPE positions, in the order that a batch takes them."""
        image = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
        assert image
        found = (
            mtmd.mtmd_image_tokens_get_decoder_pos(image, first, index)
            for index in range(tile.tokens)
        )
        return np.array([(each.t, each.y, each.x, each.z) for each in found], np.int32)

    @contextmanager
    def _runs(
        self, width: int, height: int, data: bytes | None, low_detail: bool
    ) -> Iterator[list[Run]]:
        """Lay an image out as markers and tiles. Without `data`, the tiles can't be encoded."""
        with ExitStack() as stack:
            pixels: Any = data and (ctypes.c_uint8 * len(data)).from_buffer_copy(data)
            bitmap = mtmd.mtmd_bitmap_init(width, height, pixels)
            chunks = mtmd.mtmd_input_chunks_init()
            assert bitmap
            assert chunks
            stack.callback(mtmd.mtmd_bitmap_free, bitmap)
            stack.callback(mtmd.mtmd_input_chunks_free, chunks)
            marker = mtmd.mtmd_default_marker()
            text = ctypes.pointer(mtmd.mtmd_input_text(marker, len(marker), False, True))
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._handle, chunks, text, bitmaps, 1):
                raise RuntimeError(f"llama.cpp refused an image: {native.recent_errors()}")
            runs = [_run(chunks, index) for index in range(mtmd.mtmd_input_chunks_size(chunks))]
            yield self._overview(runs) if low_detail else runs

    def _overview(self, runs: list[Run]) -> list[Run]:
        """SmolVLM enlarges even a small image, to as many as 17 tiles. Keep only the last."""
        markers = runs[-3] if len(runs) > 3 else None
        if isinstance(markers, list) and self._model.piece(markers[-1]) == _OVERVIEW:
            return [markers[-2:], *runs[-2:]]
        return runs


def _run(chunks: mtmd.mtmd_input_chunks_p, index: int) -> Run:
    chunk = mtmd.mtmd_input_chunks_get(chunks, index)
    assert chunk
    count = ctypes.c_size_t()
    tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(count))
    return list(tokens[: count.value]) if tokens else chunk


def _parameters(model: Model, options: BackendOptions) -> mtmd.mtmd_context_params:
    mtmd.mtmd_log_set(native.LOG_CALLBACK, ctypes.c_void_p())
    parameters: mtmd.mtmd_context_params = mtmd.mtmd_context_params_default()
    parameters.use_gpu, parameters.n_threads = bool(model.gpus), thread_count(options)
    parameters.print_timings = False
    if model.is_f32():  # Flash attention would round to 16 bits.
        parameters.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
    return parameters
