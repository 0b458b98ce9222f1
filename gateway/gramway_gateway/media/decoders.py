"""The child processes that decode files, and a cache of their recent results."""

import asyncio
import atexit
import hashlib
import logging
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import msgspec
from cachetools import LRUCache

from gramway.errors import Code
from gramway_gateway.media.contents import Contents, Refused, Task
from gramway_gateway.media.faults import AttachmentError, over_limit, unreadable

CACHE_BYTES = 64 << 20

_RESULTS: "msgspec.msgpack.Decoder[Contents | Refused]" = msgspec.msgpack.Decoder(
    Contents | Refused
)

log = logging.getLogger(__name__)


class _Process:
    def __init__(self) -> None:
        self.task: Task | None = None  # The one that it is decoding.
        self.killed = False
        self._connection, theirs = Pipe()
        with theirs:
            module, pipe = "gramway_gateway.media.decoding", theirs.fileno()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(pipe)],
                pass_fds=[pipe],
                stdin=subprocess.DEVNULL,
                # Keep Ctrl-C from it, so that the gateway can finish its requests first.
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return not self.killed and self._child.poll() is None

    def decode(self, task: Task) -> Contents:
        try:
            self._connection.send_bytes(msgspec.msgpack.encode(task))
            result = _RESULTS.decode(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._cause_of_death(task) from None
        if isinstance(result, Refused):
            raise AttachmentError(result.code, result.problem)
        return result

    def kill(self) -> None:
        self.killed = True
        self._child.kill()

    def end(self) -> None:
        self.kill()
        self._child.wait()
        self._connection.close()

    def _cause_of_death(self, task: Task) -> AttachmentError:
        if (status := self._child.wait()) == -signal.SIGALRM:
            seconds = task.room.limits.max_attachment_seconds
            return over_limit(f"took over {seconds:g} s to decode", "--max-attachment-seconds")
        if not self.killed:
            log.warning("A process that decodes images and PDFs ended with status %d", status)
        if status >= 0:  # It exited on an exception, which is our bug and not the file's fault.
            return AttachmentError(Code.INTERNAL_ERROR, "can't be decoded. See the gateway's log")
        return unreadable("could not be decoded. It is damaged, or takes too much memory")


class Decoders:
    """A pool of processes, each started when first needed. Any thread or event loop may use it."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count, "decoder")  # Each thread drives one process.
        self._processes: dict[int, _Process] = {}
        # A chat sends its pictures again with every turn.
        self._cache = LRUCache[object, Contents](CACHE_BYTES, lambda found: found.size + 1024)
        self._lock = threading.Lock()
        atexit.register(self.close)

    async def decode(self, task: Task, owner: str) -> Contents:
        """Decode a file. The cache is per owner, or timing would reveal what others had sent."""
        digest = await asyncio.to_thread(lambda: hashlib.sha256(task.data).digest())
        key = owner, digest, task.low_detail, task.room.limits
        with self._lock:
            if cached := self._cache.get(key):
                return cached
        try:
            contents = await asyncio.wrap_future(self._threads.submit(self._decode, task))
        except asyncio.CancelledError:
            self._abandon(task)
            raise
        if contents.size < CACHE_BYTES // 2:
            with self._lock:
                self._cache[key] = contents
        return contents

    def close(self) -> None:
        while self._processes:
            self._processes.popitem()[1].end()

    def _abandon(self, task: Task) -> None:
        with self._lock:
            for process in self._processes.values():
                if process.task is task:
                    process.kill()

    def _decode(self, task: Task) -> Contents:
        process = self._processes.get(thread := threading.get_ident())
        if not process or not process.alive:
            if process:
                process.end()
            process = _Process()
        with self._lock:
            self._processes[thread], process.task = process, task
        try:
            return process.decode(task)
        finally:
            with self._lock:
                process.task = None
