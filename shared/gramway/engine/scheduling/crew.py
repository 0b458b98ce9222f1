"""Helper threads for the decode loop, so that it never has to wait for a slow grammar.

A call into XGrammar can't be interrupted, and with a few grammars one call takes seconds. So the
loop hands a list of *errands*, one function call for each task, to another thread. If one errand
takes long, the loop leaves it running there and moves the rest to a new thread. Only the slow task
misses the next passes.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from gramway.engine.backend import do_nothing
from gramway.engine.clocks import Clock, own_clock

PATIENCE = 0.01  # Seconds for which the loop waits for one errand.
SLOW = 0.003  # A task whose recent errands took more CPU seconds than this gets a thread to itself.


@dataclass(slots=True, eq=False)
class Account:
    """The CPU time of one task's errands. Waiting, for the GIL or for a core, is not counted."""

    busy: bool = False  # Whether the task has an errand that is queued or running.
    spent: float = 0.0  # The sum over the errands that have ended.
    recent: float = 0.0  # The longest recent errand. It is halved after each new one.
    # While an errand runs: its thread's clock, and what that read when the errand began.
    timer: tuple[Clock, float] | None = None

    def total(self) -> float:
        """`spent` plus the running errand. Just as an errand ends, it may briefly be left out."""
        spent, timer = self.spent, self.timer
        return spent + max(timer[0]() - timer[1], 0) if timer else spent


Errand = tuple[Account, Callable[[], None]]  # The function must not raise.


@dataclass(slots=True, eq=False)
class _Queue:
    """Errands that one thread runs in order."""

    errands: deque[Errand]
    then: Callable[[], None]
    began: float | None = None  # When the current errand began.
    over: threading.Event = field(default_factory=threading.Event)

    def take(self) -> Iterator[Errand]:
        """Yield and remove the errands. If two threads do so at once, each errand goes to one."""
        with suppress(IndexError):
            while True:
                yield self.errands.popleft()


class Crew:
    """Only the engine's thread calls its methods."""

    def __init__(self, most_threads: int) -> None:
        self._pool = ThreadPoolExecutor(most_threads, "crew")
        self._queues: deque[_Queue] = deque()  # The queues that the loop has not waited for yet.
        self._queue_ended = threading.Event()

    def start(self, errands: Iterable[Errand], then: Callable[[], None] = do_nothing) -> None:
        """Start errands. Each thread calls `then` after it has run its share of them."""
        quick, slow = list[Errand](), list[Errand]()
        for errand in errands:
            (account := errand[0]).busy = True
            (slow if account.recent > SLOW else quick).append(errand)
        self._begin(quick, then)
        for errand in slow:
            self._begin([errand], then)

    def wait(self) -> None:
        """Wait for the errands that were started, but no longer than `PATIENCE` for any one."""
        while self._queues:
            queue, left = self._queues.popleft(), 0.0
            while not queue.over.wait(left):
                began = queue.began
                left = began + PATIENCE - time.monotonic() if began else PATIENCE
                if left <= 0:
                    self._begin(queue.take(), queue.then)
                    break

    def rest(self) -> None:
        """With nothing else to do, wait a moment for a slow errand to end."""
        self._queue_ended.wait(PATIENCE)
        self._queue_ended.clear()

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _begin(self, errands: Iterable[Errand], then: Callable[[], None]) -> None:
        if pending := deque(errands):
            self._queues.append(queue := _Queue(pending, then))
            self._pool.submit(self._work, queue)

    def _work(self, queue: _Queue) -> None:
        clock = own_clock()
        before = clock()
        for account, errand in queue.take():
            queue.began, account.timer = time.monotonic(), (clock, before)
            errand()
            account.timer, seconds = None, (now := clock()) - before
            before, account.recent = now, max(seconds, account.recent / 2)
            account.spent += seconds
            account.busy = False
        queue.began = None
        try:
            queue.then()
        finally:
            queue.over.set()
            self._queue_ended.set()
