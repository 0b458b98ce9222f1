"""Replace a worker's process with a new one, which is the only way to end a stuck thread.

It keeps its process id, so whatever supervises the worker has nothing to do.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

MOST_REFUSED = 1000  # An environment variable has room for so many digests.
_REFUSED = "_GRAMWAY_REFUSED_GRAMMARS"


def inherited_refusals() -> tuple[str, ...]:
    """The grammars that got earlier processes stuck. Empty unless this one replaced another."""
    return tuple(os.environ.get(_REFUSED, "").split())


def replace_process(refused: Sequence[str]) -> NoReturn:
    # A native library's open files would outlast the process, and a GPU's memory with them.
    for descriptor in (int(path.name) for path in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            os.set_inheritable(descriptor, descriptor <= 2)
    environment = os.environ | {_REFUSED: " ".join(refused[-MOST_REFUSED:])}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
