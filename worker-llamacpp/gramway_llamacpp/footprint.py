"""The memory that a context and its model take on each device, as llama.cpp reports it.

llama.cpp has no C function for this. The C++ one returns a std::map, whose tree is read here from
raw memory, word by word.
"""

import ctypes
import sys
from collections.abc import Iterator, Sequence

import llama_cpp as lib

from gramway.engine.sizing import Footprint, Footprints, together
from gramway_llamacpp import native

_BREAKDOWN = "_Z26llama_get_memory_breakdownPK13llama_context"
# Which word of a map is its root, and which word of a node is the first of its two children.
# Apple's standard library is libc++, and elsewhere it is libstdc++.
_ROOT, _CHILDREN = (1, 0) if sys.platform == "darwin" else (2, 2)
MAP_WORDS = 3 if sys.platform == "darwin" else 6
_ENTRY = 4  # In both, a node's key and value follow four words of links.


class _Map(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * MAP_WORDS)]


def footprints(context: lib.llama_context_p) -> Footprints:
    breakdown = getattr(lib.llama_cpp._lib, _BREAKDOWN)
    breakdown.argtypes, breakdown.restype = [ctypes.c_void_p], _Map
    # Each type of buffer, with the bytes of its weights, its cache and its compute buffers.
    entries = map_entries(breakdown(context).words, 4)
    return together(*({native.device_of(kind): Footprint(*sizes)} for kind, *sizes in entries))


def map_entries(words: Sequence[int], width: int) -> Iterator[list[int]]:
    """The entries of a map, each of which is `width` words: its key, and then its value."""
    nodes = [words[_ROOT]]
    for node in nodes:
        if node:
            found = (ctypes.c_size_t * (_ENTRY + width)).from_address(node)
            yield found[_ENTRY:]
            nodes += found[_CHILDREN : _CHILDREN + 2]
