"""Give MLX a fast matrix product on Linux.

Its Linux wheel comes with the reference BLAS, which takes 17 times as long as OpenBLAS to multiply
float32 matrices. A library that is loaded before MLX takes that one's place.
"""

import ctypes
import sys
from importlib import import_module

from gramway.cli import conda


def load_here():
    """Call it before MLX is imported."""
    import_module("torch")  # First, since it crashes if OpenBLAS takes the place of its own BLAS.
    for library in environment().values():
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def environment():
    """The variables that do the same for a new program."""
    if sys.platform != "linux":
        return {}
    prefix = conda.installed("libopenblas", "0.3.*").parent
    return {"LD_PRELOAD": str(prefix / "lib/libopenblas.so.0")}
