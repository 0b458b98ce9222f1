"""The processes of `gramway up`: start them, notice when one stops, and end them together."""

import asyncio
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gramway.errors import SetupError

GRACE = 30.0  # Seconds that a child has to stop before it is killed.
# A shell that cleans up after us. The children join its process group, and it waits for its stdin
# to close, which happens when we exit, even by SIGKILL. It then kills the group and removes our
# temporary folder.
_REAPER = 'read _; trap "" TERM; kill 0; rm -rf "$0"'


class Children:
    def __init__(self, group: int) -> None:
        self._group = group
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.restartable: set[str] = set()  # The children whose exit doesn't stop the others.

    def start(
        self, name: str, command: list[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self._processes[name] = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, process_group=self._group
        )

    def ending(self, name: str) -> str | None:
        """A sentence that says how a child stopped, or None if it is still running."""
        if (status := self._processes[name].poll()) is None:
            return None
        if status == -signal.SIGKILL:
            return f"The {name} was killed by SIGKILL, which may mean that memory ran out."
        if status < 0:
            return f"The {name} was killed by signal {-status} ({signal.strsignal(-status)})."
        return f"The {name} stopped, with status {status}."

    async def pause(self, seconds: float) -> None:
        """Sleep, and then raise if a child that can't be restarted has stopped."""
        await asyncio.sleep(seconds)
        for name in self._processes:
            if name not in self.restartable and (ending := self.ending(name)):
                raise SetupError(ending)

    def stop(self) -> None:
        """Stop in reverse order, so that Redis is still up while the others end their requests."""
        for process in reversed(self._processes.values()):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            process.kill()
            process.wait()


@contextmanager
def supervised() -> Iterator[tuple[Children, Path]]:
    # A Unix socket's path is limited to about 100 bytes, so avoid a long TMPDIR.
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
