"""Run the install's commands side by side, and show how far each one is."""

import asyncio
import fcntl
import os
import re
import shlex
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from installer import advice
from installer.advice import InstallError

PIP = sys.executable, "-P", "-m", "pip"
LOG_INTERVAL = 15  # Seconds between lines of progress, when the output is not a terminal.
GRACE = 5  # Seconds for a command to tidy up after it is interrupted.

_QUIET_PIP = {"PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONUNBUFFERED": "1"}
# A line that ninja, make or pip prints, and how to show it.
_MILESTONES = {
    r"\[(\d+)/(\d+)\] ": r"\1 of \2 files",
    r"\[ *(\d+%)\] ": r"\1",
    r"Collecting ([\w.-]+)": r"fetching \1",
    r"Installing collected packages": "unpacking",
    r"Building wheel for llama": "configuring",
}


class Step:
    """A part of the install. The output of its commands goes to a log file of its own."""

    def __init__(self, name: str, log: Path) -> None:
        self.name, self.detail, self._log = name, "", log
        log.parent.mkdir(exist_ok=True)
        log.write_text("")

    async def run(self, *command: str | Path, env: Mapping[str, str] = {}) -> None:
        """If it is cancelled, it ends the command and all that the command has started."""
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=os.environ | _QUIET_PIP | dict(env),
            start_new_session=True,
            limit=1 << 24,
        )
        assert process.stdout
        lines = []
        try:
            with self._log.open("a", buffering=1, encoding="utf-8") as log:
                log.write(f"$ {shlex.join(map(str, command))}\n")
                async for raw in process.stdout:
                    lines.append(line := raw.decode(errors="replace"))
                    log.write(line)
                    self._note_progress(line)
            await process.wait()
        except BaseException:
            await _end(process)
            raise
        if process.returncode:
            raise InstallError(self._failure(lines))

    def _note_progress(self, line: str) -> None:
        for pattern, template in _MILESTONES.items():
            if found := re.match(pattern, line.lstrip()):
                self.detail = found.expand(template)

    def _failure(self, lines: list[str]) -> str:
        errors = [line for line in lines if re.search(r"(?i)\berror\b[: ]", line[:300])]
        shown = "".join(f"    {line.strip()[:200]}\n" for line in (errors[:5] or lines[-5:]))
        return (
            f"{self.name} failed:\n{shown}The whole output is in {self._log}\n"
            f"{advice.for_output(''.join(lines))}"
        ).strip()


async def _end(process: asyncio.subprocess.Process) -> None:
    """SIGINT comes first, since pip then deletes its temporary files and ninja ends its jobs."""
    for number in signal.SIGINT, signal.SIGKILL:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives either for a dead group.
            os.killpg(process.pid, number)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), GRACE)


def _try_to_lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Progress:
    """Prints a line when a step starts and ends. Between those it shows the steps under way."""

    def __init__(self, logs: Path) -> None:
        self._logs, self._began = logs, time.monotonic()
        self._running: list[Step] = []
        self._is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"

    @contextmanager
    def step(self, name: str, log: str) -> Iterator[Step]:
        step, began = Step(name, self._logs / f"{log}.log"), time.monotonic()
        self.say(name)
        self._running.append(step)
        try:
            yield step
        finally:
            self._running.remove(step)
            self._erase()
        self.say(f"{name}: done in {time.monotonic() - began:.0f} s")

    @asynccontextmanager
    async def holding(self, lock: Path) -> AsyncIterator[None]:
        """Wait for any other install that holds this lock file."""
        lock.parent.mkdir(parents=True, exist_ok=True)
        with lock.open("a") as file:
            if not _try_to_lock(file):
                self.say(f"Waiting for another install, which holds {lock}")
                while not _try_to_lock(file):  # noqa: ASYNC110 (a lock gives no event)
                    await asyncio.sleep(0.5)
            yield

    @contextmanager
    def shown(self) -> Iterator[None]:
        showing = asyncio.create_task(self._keep_showing())
        try:
            yield
        finally:
            showing.cancel()

    def say(self, text: str) -> None:
        self._erase()
        print(self._stamped(text), flush=True)

    async def _keep_showing(self) -> None:
        """A terminal gets one line that is rewritten. A log gets a new line now and then."""
        while True:
            await asyncio.sleep(0.5 if self._is_terminal else LOG_INTERVAL)
            status = "; ".join(
                f"{step.name} ({step.detail})" if step.detail else step.name
                for step in self._running
            )
            if self._is_terminal:
                self._erase()
                width = shutil.get_terminal_size().columns - 1
                print(self._stamped(status)[:width], end="", flush=True)
            elif status:
                self.say(f"... {status}")

    def _erase(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", flush=True)

    def _stamped(self, text: str) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"[{minutes}:{seconds:02}] {text}"
