"""Run pure Python work in child processes that die at a limit of CPU time or memory.

A hostile schema can make compiling or validating take any amount of time or stack. Here that only
kills a child. It can't hold the worker's GIL, or crash the worker.
"""

import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar, TypeVarTuple, cast
from weakref import WeakSet

from gramway.engine.cancellation import CancelledWorkError, stop_if_cancelled
from gramway.errors import GramwayError

MAX_CHILDREN = 8
KEPT_CHILDREN = 2
MAX_BYTES = 2 << 30
POLL_SECONDS = 0.1  # Seconds between checks that the caller still waits.
# Seconds to wait for a busy child before starting another. Most calls take a millisecond, and a new
# child takes hundreds.
PATIENCE = 0.25
GC_THRESHOLD = 50_000  # New objects after which a child collects its garbage.
# A call may take this many times its CPU limit in real time. That ends one that hangs while idle.
WALL_CLOCK_FACTOR = 100
LONGEST_TIMER = 1e8  # Seconds. macOS accepts no longer timer.

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class OverrunError(Exception):
    """The work ran out of time, memory or stack."""


class Sandbox:
    def __init__(self, niceness: int = 0) -> None:
        """`niceness` lowers the children's priority, as `nice` does."""
        self._niceness = niceness
        self._children: WeakSet[_Child] = WeakSet()
        self._idle = [self._start()]
        self._room = threading.Semaphore(MAX_CHILDREN)
        self._lock = threading.Condition()

    def call(
        self, seconds: float, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        with self._room:
            stop_if_cancelled()
            child = self._take()
            try:
                child.connection.send((seconds, function, arguments))
                while not child.connection.poll(POLL_SECONDS):
                    stop_if_cancelled()
                result, error = child.connection.recv()
            except CancelledWorkError:
                child.end()
                raise
            except (EOFError, OSError):
                child.end()
                raise OverrunError from None
            with self._lock:
                self._idle.append(child)
                self._lock.notify()
                spare = self._idle.pop(0) if len(self._idle) > KEPT_CHILDREN else None
            if spare:
                spare.end()
        if error:
            raise error
        return cast(T, result)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().end()
            for child in self._children:  # The callers of the busy ones close their pipes.
                child.process.kill()
                child.process.wait()

    def _take(self) -> "_Child":
        with self._lock:
            self._lock.wait_for(lambda: self._idle, PATIENCE)
            self._idle = [child for child in self._idle if child.process.poll() is None]
            return self._idle.pop() if self._idle else self._start()

    def _start(self) -> "_Child":
        self._children.add(child := _Child(self._niceness))
        return child


class _Child:
    def __init__(self, niceness: int) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(niceness)]
            self.process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )

    def end(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


def _serve(connection: Connection, niceness: int) -> None:
    import gramway.dialects.grammar  # noqa: F401 (loaded before the first call's clock starts)

    # Not before the imports, or a new child would take seconds to start on a busy machine.
    os.nice(niceness)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, _time_out)
    sys.setrecursionlimit(10_000)
    sys.set_int_max_str_digits(0)
    with suppress(ValueError):  # macOS may refuse it.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    gc.freeze()
    gc.disable()  # Lowering makes many small objects and frees few, so collect between calls.
    while True:
        seconds, function, arguments = connection.recv()
        # The first timer raises TimeoutError. Native code doesn't see that, so the other two kill
        # the process.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds + 1)
        signal.setitimer(signal.ITIMER_REAL, min(seconds * WALL_CLOCK_FACTOR, LONGEST_TIMER))
        reply: tuple[object, Exception | None]
        try:
            reply = function(*arguments), None
        except GramwayError as error:
            reply = None, error
        except (TimeoutError, MemoryError):
            return
        except Exception:
            reply = None, RuntimeError(traceback.format_exc())
        for timer in (signal.ITIMER_PROF, signal.ITIMER_VIRTUAL, signal.ITIMER_REAL):
            signal.setitimer(timer, 0)
        connection.send(reply)
        if gc.get_count()[0] > GC_THRESHOLD:
            gc.collect()


def _time_out(*_: object) -> None:
    raise TimeoutError


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, OSError):
        sys.exit()  # The worker has gone.
