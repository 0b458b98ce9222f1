"""The threads that work for the loop, so that it never has to wait for a slow grammar.

A call into XGrammar can't be interrupted, and a few grammars take seconds over one. So the loop
hands a whole batch of errands to one other thread. If an errand takes long, the loop leaves it
there and moves the rest to a new thread, and that one task sits out some passes.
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
SLOW = 0.003  # A task whose errands lately took more CPU seconds gets a thread to itself.


@dataclass(slots=True, eq=False)
class Account:
    """The CPU time of one task's errands. Waiting, for the GIL or for a core, is not counted."""

    busy: bool = False  # Whether it has an errand that is queued or running.
    spent: float = 0.0  # On those that have ended.
    lately: float = 0.0
    # While an errand runs: its thread's clock, and what that read when the errand began.
    timer: tuple[Clock, float] | None = None

    def total(self) -> float:
        """With the errand that is running. As one ends, this may leave it out for a moment."""
        spent, timer = self.spent, self.timer
        return spent + max(timer[0]() - timer[1], 0) if timer else spent


Errand = tuple[Account, Callable[[], None]]  # It must not raise.


@dataclass(slots=True, eq=False)
class _Shift:
    """Errands that one thread runs in turn."""

    errands: deque[Errand]
    then: Callable[[], None]
    began: float | None = None  # When the errand that is running did.
    over: threading.Event = field(default_factory=threading.Event)

    def take(self) -> Iterator[Errand]:
        """Two threads may take at once, and each errand goes to one of them."""
        with suppress(IndexError):
            while True:
                yield self.errands.popleft()


class Crew:
    """Only the engine's thread calls its methods."""

    def __init__(self, most_threads: int) -> None:
        self._pool = ThreadPoolExecutor(most_threads, "crew")
        self._shifts: deque[_Shift] = deque()  # Those that the loop has not waited for yet.
        self._news = threading.Event()

    def start(self, errands: Iterable[Errand], then: Callable[[], None] = do_nothing) -> None:
        """`then` is called on each thread, once it has run its part of the errands."""
        quick, slow = list[Errand](), list[Errand]()
        for errand in errands:
            (account := errand[0]).busy = True
            (slow if account.lately > SLOW else quick).append(errand)
        self._begin(quick, then)
        for errand in slow:
            self._begin([errand], then)

    def wait(self) -> None:
        """Wait for all that was started, except for errands that are slow."""
        while self._shifts:
            shift, left = self._shifts.popleft(), 0.0
            while not shift.over.wait(left):
                began = shift.began
                left = began + PATIENCE - time.monotonic() if began else PATIENCE
                if left <= 0:
                    self._begin(shift.take(), shift.then)
                    break

    def rest(self) -> None:
        """With nothing else to do, wait a moment for a slow errand to end."""
        self._news.wait(PATIENCE)
        self._news.clear()

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _begin(self, errands: Iterable[Errand], then: Callable[[], None]) -> None:
        if queue := deque(errands):
            self._shifts.append(shift := _Shift(queue, then))
            self._pool.submit(self._work, shift)

    def _work(self, shift: _Shift) -> None:
        clock = own_clock()
        before = clock()
        for account, errand in shift.take():
            shift.began, account.timer = time.monotonic(), (clock, before)
            errand()
            account.timer, seconds = None, (now := clock()) - before
            before, account.lately = now, max(seconds, account.lately / 2)
            account.spent += seconds
            account.busy = False
        shift.began = None
        try:
            shift.then()
        finally:
            shift.over.set()
            self._news.set()
