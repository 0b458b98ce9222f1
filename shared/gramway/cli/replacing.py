"""Restart a worker with exec, which is the only way to end a thread that is stuck.

The process id stays the same, so whatever supervises the worker has nothing to do.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

# The most grammar hashes to pass on, since an environment variable's size is limited.
MOST_REFUSED = 1000
_REFUSED = "_GRAMWAY_REFUSED_GRAMMARS"


def inherited_refusals() -> tuple[str, ...]:
    """Hashes of the grammars that hung this worker before it was restarted, if it was."""
    return tuple(os.environ.get(_REFUSED, "").split())


def replace_process(refused: Sequence[str]) -> NoReturn:
    # Files that a native library opened would survive the exec, and keep GPU memory with them.
    for descriptor in (int(path.name) for path in Path("/dev/fd").iterdir()):
        with suppress(OSError):
            os.set_inheritable(descriptor, descriptor <= 2)
    environment = os.environ | {_REFUSED: " ".join(refused[-MOST_REFUSED:])}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
