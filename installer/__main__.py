"""Work out what the environment lacks, and install that.

llama.cpp compiles while the packages are installed. With `--prefetch`, Redis and the default model
are downloaded meanwhile too.
"""

import argparse
import asyncio
import signal
import sys
import tempfile
from pathlib import Path

from installer import advice, llamacpp, packages, project
from installer.advice import InstallError
from installer.steps import Progress

VENV = Path(sys.prefix)
# A stamp is a file that says what has been installed. `.with-EXTRA` holds the project's digest.
_LLAMA_STAMP = VENV / ".llama"  # It holds the key of the wheel.
_PLACE_STAMP = VENV / ".place"  # It holds the path at which the environment was filled.
_IMPORTED_AT_START = [
    *("gramway.cli", "gramway.telemetry.export", "gramway.telemetry.logs"),
    *("gramway_gateway.app", "gramway.worker", "gramway.models.sources"),
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m installer", description=__doc__)
    parser.add_argument("extras", nargs="+", choices=project.EXTRAS)
    parser.add_argument("--prefetch", choices=["all", "no-model"], help="see gramway.cli.prefetch")
    parser.add_argument(
        "--repin", action="store_true", help="ignore constraints.txt, and then write it anew"
    )
    given = parser.parse_args()
    if sys.prefix == sys.base_prefix:
        parser.error("Run this with the Python of a virtual environment, or use `make install`.")
    try:
        asyncio.run(_install_alone(given.extras, given.prefetch, given.repin))
    except* (asyncio.CancelledError, KeyboardInterrupt):
        print("\nInterrupted. Run the same command again to carry on.", file=sys.stderr)
    except* InstallError as errors:
        rerun = "Then run the same command again. What is finished is kept."
        print(f"\n{errors.exceptions[0]}\n{rerun}", file=sys.stderr)
    except* OSError as errors:
        cause = str(errors.exceptions[0])
        print(f"\nInstalling failed: {cause}\n{advice.for_output(cause)}", file=sys.stderr)
    else:
        return
    sys.exit(1)


async def _install_alone(asked: list[str], prefetch: str | None, repin: bool) -> None:
    _cancel_on_signals()
    progress = Progress(VENV / "logs")
    async with progress.holding(VENV / ".installing"):
        _require_same_place()
        await _install(progress, asked, prefetch, None if repin else project.CONSTRAINTS)
    if repin:
        packages.write_constraints()


async def _install(
    progress: Progress, asked: list[str], prefetch: str | None, constraints: Path | None
) -> None:
    earlier = [extra for extra in project.EXTRAS if _stamp(extra).exists()]
    extras = project.with_included(asked + earlier)  # So that those stay up to date too.
    needs_packages = any(_read(_stamp(extra)) != project.digest() for extra in extras)
    needs_llama = "llamacpp" in asked and _read(_LLAMA_STAMP) != llamacpp.key()
    needs_build = needs_llama and not llamacpp.wheel()
    _check_machine(needs_build, is_new=needs_packages and not earlier)

    with progress.shown():
        async with asyncio.TaskGroup() as group:
            if needs_build:
                group.create_task(llamacpp.build(progress))
            if needs_packages:
                for extra in earlier:
                    _stamp(extra).write_text("")  # In case this install is interrupted.
                await packages.install(progress, extras, constraints)
                for extra in extras:
                    _stamp(extra).write_text(project.digest())
                group.create_task(_warm_up(progress, extras))
            if needs_build and prefetch:
                group.create_task(_prefetch(progress, prefetch))
        if needs_llama and (wheel := llamacpp.wheel()):
            _LLAMA_STAMP.unlink(missing_ok=True)
            with progress.step("Installing llama.cpp", "wheel") as step:
                await packages.install_wheel(step, wheel, constraints)
            _LLAMA_STAMP.write_text(llamacpp.key())


def _require_same_place() -> None:
    """An environment's commands hold its path, so a copy would run the original's code."""
    if not (place := _read(_PLACE_STAMP)):
        _PLACE_STAMP.write_text(str(VENV))
    elif not (Path(place).exists() and VENV.samefile(place)):
        raise InstallError(
            f"This virtual environment was made at {place}, and doesn't work after being moved or "
            f"copied. Delete {VENV}."
        )


def _check_machine(needs_build: bool, is_new: bool) -> None:
    """Refuse now what would fail after some minutes."""
    room = []
    if is_new and not (VENV / "logs").exists():  # A rerun has taken some of its room already.
        room += [(VENV, packages.ROOM), (Path(tempfile.gettempdir()), packages.TEMPORARY_ROOM)]
    if needs_build:
        llamacpp.require_compiler()
        room += [(llamacpp.cache_folder(), llamacpp.ROOM)]
    advice.require_room(room)


async def _prefetch(progress: Progress, what: str) -> None:
    name = "Fetching Redis and the model" if what == "all" else "Fetching Redis"
    await _do_early(progress, name, "prefetch", "-m", "gramway.cli.prefetch", what)


async def _warm_up(progress: Progress, extras: set[str]) -> None:
    """A first import compiles the modules' bytecode, and the machine code of the sampler."""
    modules = _IMPORTED_AT_START + ["gramway_mlx"] * ("mlx" in extras)
    await _do_early(progress, "Compiling modules", "modules", "-c", f"import {', '.join(modules)}")


async def _do_early(progress: Progress, name: str, log: str, *arguments: str) -> None:
    """Work that `gramway up` would do anyway. If it fails here, `gramway up` will say why."""
    try:
        with progress.step(name, log) as step:
            await step.run(sys.executable, "-P", *arguments)
    except InstallError:
        progress.say(f"{name}: failed, and left for the first start")


def _cancel_on_signals() -> None:
    """Only the first signal counts, so that a second can't cut short the ending of commands."""
    task = asyncio.current_task()
    assert task
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )


def _stamp(extra: str) -> Path:
    return VENV / f".with-{extra}"


def _read(stamp: Path) -> str:
    return stamp.read_text() if stamp.exists() else ""


if __name__ == "__main__":
    main()
