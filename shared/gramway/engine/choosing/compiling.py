"""Compile the sampler's loops to machine code, with Numba.

With numpy, the dozens of small calls for one token cost several times as much as reading the row.
The first start compiles for this CPU, which takes some seconds. Later starts load the result.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types

from gramway.cache import cache_folder, cache_room
from gramway.disk import Room, lack_of_room

Function = TypeVar("Function", bound=Callable[..., Any])

# The types of arguments. A backend's memory may be read-only.
FLOATS = types.Array(types.float32, 1, "C", readonly=True)
WORDS = types.Array(types.uint64, 1, "C", readonly=True)
TOKENS = types.Array(types.intp, 1, "C", readonly=True)
INT, FLOAT, KEY = types.intp, types.float64, types.uint64

log = logging.getLogger(__name__)

with suppress(OSError):  # Then Numba looks for a folder of its own.
    _config: Any = numba.config  # Its settings are made when it is imported.
    _config.CACHE_DIR = _config.CACHE_DIR or str(cache_folder("numba"))


def compiled(*arguments: Any, **options: Any) -> Callable[[Function], Function]:
    """Decorate a function for Numba. If Python calls it, pass the types of its arguments.

    A function with types is compiled at import, not during a request, and is cached on disk. Numba
    checks only the function's own file for changes, so it must not call into another file.
    """
    signatures = [arguments] if arguments else None
    compiler = partial(numba.njit, signatures, error_model="numpy", **options)

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, compiler(cache=bool(arguments))(function))
        # Numba raises RuntimeError if it finds no folder that it can write to.
        except (OSError, RuntimeError) as error:
            uncached = compiler()(function)
            _warn_once(lack_of_room(error, "keep it", _room()) or "No folder for it is writable.")
            return cast(Function, uncached)

    return decorate


def _room() -> Room:
    named = os.environ.get("NUMBA_CACHE_DIR")
    return Room(Path(named), "NUMBA_CACHE_DIR") if named else cache_room()


@cache
def _warn_once(cause: str) -> None:
    log.warning("The sampler will be compiled again at the next start. %s", cause)
