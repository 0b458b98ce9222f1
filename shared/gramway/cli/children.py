"""The processes of `gramway up`: start them, notice when one stops, and end them together."""

import asyncio
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gramway.errors import SetupError

GRACE = 30.0
# The children join this shell's process group. Its input closes when we exit, even by SIGKILL.
_REAPER = 'read _; trap "" TERM; kill 0; rm -rf "$0"'


class Children:
    def __init__(self, group: int) -> None:
        self._group = group
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.restartable: set[str] = set()  # The stack goes on when one of these stops.

    def start(
        self, name: str, command: list[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self._processes[name] = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, process_group=self._group
        )

    def ending(self, name: str) -> str | None:
        """A sentence on how a child has stopped. None while it runs."""
        if (status := self._processes[name].poll()) is None:
            return None
        if status == -signal.SIGKILL:
            return f"The {name} was killed by SIGKILL, which may mean that memory ran out."
        if status < 0:
            return f"The {name} was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"The {name} stopped, with status {status}."

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        for name in self._processes:
            if name not in self.restartable and (ending := self.ending(name)):
                raise SetupError(ending)

    def stop(self) -> None:
        """Redis goes last, so that the others can end their open requests in good order."""
        for process in reversed(self._processes.values()):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            process.kill()
            process.wait()


@contextmanager
def supervised() -> Iterator[tuple[Children, Path]]:
    # A socket's path has room for about 100 bytes.
    folder = tempfile.mkdtemp(
        prefix="gramway-", dir="/tmp" if len(tempfile.gettempdir()) > 64 else None
    )
    with subprocess.Popen(
        ["sh", "-c", _REAPER, folder], stdin=subprocess.PIPE, process_group=0
    ) as reaper:
        children = Children(reaper.pid)
        try:
            yield children, Path(folder)
        finally:
            children.stop()
