"""Run pure Python work in child processes that die at a limit of CPU time or memory.

A hostile schema can make compiling or validating take any amount of time or stack. Here that only
kills a child. It can't hold the worker's GIL, or crash the worker.
"""

import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Pipe
from typing import TypeVar, TypeVarTuple, cast
from weakref import WeakSet

from gramway.engine.cancellation import CancelledWorkError, stop_if_cancelled

MAX_CHILDREN = 8
KEPT_CHILDREN = 2
POLL_SECONDS = 0.1  # Seconds between checks that the caller still waits.
# Seconds to wait for a busy child before starting another. Most calls take a millisecond, and a new
# child takes hundreds.
PATIENCE = 0.25
_CHILD = "gramway.engine.grammar.sandbox_child"

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class OverrunError(Exception):
    """The work ran out of time, memory or stack."""


class Sandbox:
    def __init__(self, niceness: int = 0) -> None:
        """`niceness` lowers the children's priority, as `nice` does."""
        self._niceness = niceness
        self._children: WeakSet[_Child] = WeakSet()
        self._idle: list[_Child] = []
        self._room = threading.Semaphore(MAX_CHILDREN)
        self._lock = threading.Condition()

    def warm_up(self) -> None:
        """Start a child if there is none, so that it is ready by the first call."""
        with self._lock:
            if not self._children:
                self._idle.append(self._start())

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
        self.warm_up()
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
            command = [sys.executable, "-P", "-m", _CHILD, str(theirs.fileno()), str(niceness)]
            self.process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )

    def end(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()
