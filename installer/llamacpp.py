"""Build llama.cpp for this machine, once, and keep the wheel in the user's cache."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from installer import advice, project
from installer.advice import InstallError
from installer.steps import PIP, Progress, Step

NAME = "llama-cpp-python"
ROOM = 0.8 * advice.GB  # For its source and its object files, until the build ends.

_BUILD_CMAKE = project.ROOT / "worker-llamacpp/build.cmake"
_COMPILER_SETTINGS = "CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"


def cache_folder() -> Path:
    """The same folder as in gramway.cache, which can't be imported yet."""
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    users = Path(os.environ.get("XDG_CACHE_HOME") or usual)
    return Path(os.environ.get("GRAMWAY_CACHE") or users / "gramway").absolute()


def wheel_folder() -> Path:
    return cache_folder() / "wheels" / key()


def wheel() -> Path | None:
    return next(wheel_folder().glob("*.whl"), None)


@cache
def key() -> str:
    """A hash of all that the wheel depends on."""
    # The compiler's macros name its version and each feature of this CPU.
    macros = _output(*_compiler(), "-march=native", "-dM", "-E", "-x", "c++", "-")
    parts = [
        project.pin(NAME),
        flags(),
        re.sub(r"#.*", "", _BUILD_CMAKE.read_text()).split(),
        sorted(macros.splitlines()) or _output(*_compiler(), "--version"),
        [os.environ.get(name, "") for name in _COMPILER_SETTINGS],
        platform.machine(),
        platform.libc_ver(),
        _cuda(),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def flags() -> str:
    """On a Mac, llama.cpp builds for Metal without being asked. Of two flags, the later counts."""
    cuda = "-DGGML_CUDA=ON" if _cuda() else ""
    return " ".join(filter(None, ["-DMTMD_VIDEO=OFF", cuda, os.environ.get("CMAKE_ARGS")]))


def require_compiler() -> None:
    # A Mac without the developer tools has a `c++` that only offers to install them.
    if not _output(*_compiler(), "--version"):
        raise InstallError(
            f"llama.cpp is built from source, and the C++ compiler `{shlex.join(_compiler())}` is "
            f"missing. {advice.GET_A_COMPILER}"
        )


async def build(progress: Progress) -> None:
    """An interrupted build keeps its folder, so that the next one compiles only what is left."""
    work = wheel_folder().with_suffix(".building")
    async with progress.holding(work.with_suffix(".lock")):
        if wheel():  # Another checkout has built it meanwhile.
            return
        progress.say(f"llama.cpp is built once, which takes a few minutes. Flags: {flags()}")
        try:
            with progress.step("Building llama.cpp", "llama.cpp") as step:
                await _fetch_source(step, work)
                await _compile(step, work)
        except InstallError:
            shutil.rmtree(work, ignore_errors=True)
            raise
        shutil.rmtree(wheel_folder(), ignore_errors=True)
        (work / "wheel").rename(wheel_folder())
        shutil.rmtree(work)


async def _fetch_source(step: Step, work: Path) -> None:
    if (work / "source").exists():
        return
    shutil.rmtree(work, ignore_errors=True)
    (unpacked := work / "unpacked").mkdir(parents=True)
    await step.run(
        *PIP, "download", "--no-deps", "--no-binary", NAME, "--dest", work, project.pin(NAME)
    )
    (archive,) = work.glob("*.tar.gz")
    await step.run("tar", "-xmf", archive, "-C", unpacked, "--strip-components=1")
    unpacked.rename(work / "source")


async def _compile(step: Step, work: Path) -> None:
    settings = {
        "CMAKE_ARGS": f'{flags()} -DCMAKE_PROJECT_llama.cpp_INCLUDE="{_BUILD_CMAKE}"',
        "SKBUILD_BUILD_DIR": str(work / "objects"),
    }
    # `nice` lets the packages go first, so that the model can be downloaded while this runs.
    pip_wheel = "nice", "-n", "5", *PIP, "wheel", "--verbose", "--no-deps"
    await step.run(*pip_wheel, "--wheel-dir", work / "wheel", work / "source", env=settings)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


@cache
def _cuda() -> str:
    """The toolkit's version and the kinds of GPU, or nothing unless this machine has both."""
    if not (toolkit := _output("nvcc", "--version")):
        return ""
    gpus = re.findall(r"(?m)^GPU \d+: ([^(\n]*)", _output("nvidia-smi", "-L"))
    return f"{toolkit} {sorted(set(gpus))}" if gpus else ""


def _output(*command: str) -> str:
    """It is empty if the program is missing or fails."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout
