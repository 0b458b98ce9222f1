"""Say what to do about an install that failed, or that is going to."""

import errno
import os
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path

GB = 10**9

GET_A_COMPILER = (
    "Run `xcode-select --install`."
    if sys.platform == "darwin"
    else "On Debian or Ubuntu, run `sudo apt install build-essential`. "
    "On Fedora, run `sudo dnf install gcc-c++`."
)
MAKE_ROOM = (
    "Free some space, or use another disk: .venv is in the checkout, GRAMWAY_CACHE moves "
    "llama.cpp's build, and TMPDIR moves pip's temporary files."
)
DISK_IS_FULL = f"The disk is full. {MAKE_ROOM}"

# What a command may print, and what that means. The first that matches counts.
_CAUSES = {
    f"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}": DISK_IS_FULL,
    "Killed signal terminated|command failed due to signal|out of memory allocating": (
        "The compiler ran out of memory. Add CMAKE_BUILD_PARALLEL_LEVEL=1 to the make command, to "
        "compile one file at a time."
    ),
    "No CMAKE_C(XX)?_COMPILER could|Could not find (the )?compiler|compile a simple test": (
        f"llama.cpp needs a working C and C++ compiler. {GET_A_COMPILER}"
    ),
    "CMake Error|FAILED: ": (
        "The code did not compile. Check any CMAKE_ARGS that you gave, and that your compiler "
        "supports C++17. To build without CUDA, add CMAKE_ARGS=-DGGML_CUDA=OFF to the make command."
    ),
    "CERTIFICATE_VERIFY_FAILED": (
        "pip does not trust the package index's certificate. If you are behind a proxy, set "
        "PIP_CERT to the file of its certificates."
    ),
    "NewConnectionError|ProxyError|TimeoutError|timed out|Connection broken|name resolution": (
        "The package index can't be reached. Check your network. For a proxy set HTTPS_PROXY, and "
        "for a mirror set PIP_INDEX_URL."
    ),
    "No matching distribution|ResolutionImpossible": (
        "A package is not available in its tested version, for this Python or from your package "
        "index. Delete its line in constraints.txt. Or, to try another Python, delete .venv and "
        "add PYTHON=python3.11 to the make command."
    ),
}


class InstallError(Exception):
    """Its message is for the user."""


def for_output(output: str) -> str:
    """Advice on a command that failed with this output, or nothing."""
    return next((advice for sign, advice in _CAUSES.items() if re.search(sign, output)), "")


def require_room(needs: list[tuple[Path, float]]) -> None:
    """Each need is a folder and a number of bytes. Those on one disk are added up."""
    by_disk: dict[int, list[tuple[Path, float]]] = defaultdict(list)
    for folder, size in needs:
        existing = next(each for each in (folder, *folder.parents) if each.exists())
        by_disk[existing.stat().st_dev].append((existing, size))
    for shared in by_disk.values():
        folder, needed = shared[0][0], sum(size for _, size in shared)
        if (free := shutil.disk_usage(folder).free) < needed:
            raise InstallError(
                f"Installing needs {needed / GB:.1f} GB on the disk of {folder}, which has "
                f"{free / GB:.1f} GB free. {MAKE_ROOM}"
            )
