"""Install the Python packages, but not the GPU libraries that XGrammar would bring with it.

XGrammar imports torch, and declares Triton (1 GB). On Linux, PyPI's torch needs several gigabytes
of CUDA libraries. Gramway calls none of that code: its models run on llama.cpp or MLX.
"""

import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Awaitable
from importlib import invalidate_caches, metadata
from pathlib import Path

from installer import advice, llamacpp, project
from installer.advice import InstallError
from installer.project import name_of
from installer.steps import PIP, Progress, Step

ROOM = 1.6 * advice.GB
TEMPORARY_ROOM = 0.6 * advice.GB  # pip downloads every wheel before it unpacks one.

# pip can't be told to skip a dependency. So it gets these two alone, and then their other needs.
_DECLARE_TRITON = "torch", "xgrammar"
_PIN_HEADER = """\
# The versions that Gramway is tested with, which `make install` and the Dockerfile use.
# `make constraints` writes this file. See docs/reference/installing.md#tested-versions.
"""


async def install(progress: Progress, extras: set[str], constraints: Path | None) -> None:
    """All that these extras need except llama.cpp, and then Gramway itself."""
    _forget_half_installed()
    if project.pin("torch") not in _installed():
        with progress.step("Installing torch", "torch") as step:
            await _install_torch(progress, step)
    with progress.step("Installing packages", "packages") as step:
        await _pip_install(step, "--no-deps", project.pin("xgrammar"))
        await _pip_install(step, *_pinned_by(constraints), *left_to_pip(extras))
        await _pip_install(step, "--no-deps", "--editable", project.ROOT)


async def install_wheel(step: Step, wheel: Path, constraints: Path | None) -> None:
    """It replaces another build of the same version."""
    await _pip_install(step, "--no-deps", "--force-reinstall", wheel)
    await _pip_install(step, *_pinned_by(constraints), *_needs_of(llamacpp.NAME))


def left_to_pip(extras: set[str]) -> list[str]:
    """The requirements whose dependencies pip may follow, once torch and XGrammar are there."""
    needs = [need for name in _DECLARE_TRITON for need in _needs_of(name)]
    apart = *_DECLARE_TRITON, llamacpp.NAME, "triton"
    return [line for line in project.requirements(extras) + needs if name_of(line) not in apart]


def write_constraints() -> None:
    """Pin what this environment has. pip comes with Python, so it gets no pin."""
    pins = [pin for pin in _installed() if name_of(pin) not in ("gramway", "pip")]
    project.CONSTRAINTS.write_text(_PIN_HEADER + "\n".join(sorted(pins, key=name_of)) + "\n")


async def _install_torch(progress: Progress, step: Step) -> None:
    """The CPU build, from pip's own sources if they have it, or else from PyTorch's index."""
    torch = project.pin("torch")
    if sys.platform == "linux":
        if await _succeeds(_pip_install(step, "--no-deps", f"{torch}+cpu")):
            return
        # uv knows where PyTorch's index is. It gets no other job, as it ignores pip's settings.
        with tempfile.TemporaryDirectory() as folder:
            await _pip_install(step, "--target", folder, "uv>=0.8")
            step.detail = "fetching its CPU build"
            uv = f"{folder}/bin/uv", "pip", "install", "--python", sys.executable
            if await _succeeds(step.run(*uv, "--no-deps", "--torch-backend", "cpu", torch)):
                return
        progress.say(
            "PyTorch's index did not give torch's CPU build. Installing PyPI's build instead, "
            "which brings several GB of CUDA libraries."
        )
    await _pip_install(step, "--no-deps", torch)


async def _succeeds(command: Awaitable[None]) -> bool:
    """A full disk is still an error, since no other command would do better."""
    try:
        await command
    except InstallError as error:
        if advice.DISK_IS_FULL in str(error):
            raise
        return False
    return True


async def _pip_install(step: Step, *arguments: str | Path) -> None:
    # Bytecode for every module would take 300 MB, and few of them are ever imported.
    options = "--no-compile", "--prefer-binary", "--no-warn-conflicts"
    await step.run(*PIP, "install", *options, *arguments)
    invalidate_caches()


def _pinned_by(constraints: Path | None) -> list[str | Path]:
    return ["--constraint", constraints] if constraints else []


def _needs_of(name: str) -> list[str]:
    return [line for line in metadata.requires(name) or [] if "extra ==" not in line]


def _installed() -> list[str]:
    """As in `torch==2.13.0`, without a label such as `+cpu`."""
    found = metadata.distributions(path=[sysconfig.get_path("purelib")])
    return [f"{name_of(each.name)}=={each.version.partition('+')[0]}" for each in found]


def _forget_half_installed() -> None:
    """pip writes INSTALLER after a package's files, but counts a package without it as whole."""
    for record in Path(sysconfig.get_path("purelib")).glob("*.dist-info"):
        if not (record / "INSTALLER").exists():
            shutil.rmtree(record)
