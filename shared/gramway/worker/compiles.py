"""Limit how many jobs compile at once, so that jobs with nothing to compile never wait.

A job that needs a compile takes a *turn*. If none is free, the job moves to the compile queue.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gramway.engine.grammar.sandbox import MAX_CHILDREN
from gramway.engine.grammar.turns import NoTurnError, take_turn

# At least two, so that one slow constraint blocks nobody. Half of the cores are left for decoding.
AT_ONCE = min(max((os.cpu_count() or 1) // 2, 2), MAX_CHILDREN - 1)


class Compiles:
    def __init__(self, on_room: Callable[[], None]) -> None:
        self._on_room, self._lock = on_room, threading.Lock()
        # For each job that has a turn, the queue that it came from.
        self._stages: dict[object, str] = {}

    def count(self, stage: str) -> int:
        with self._lock:
            return list(self._stages.values()).count(stage)

    def room_for_queued(self) -> int:
        """How many jobs from the compile queue may run."""
        with self._lock:
            return AT_ONCE - sum(stage != "compile" for stage in self._stages.values())

    @contextmanager
    def preparing(self, stage: str) -> Iterator[None]:
        """Wrap a job's preparation. A job from the compile queue gets its turn at once."""
        job, is_over = object(), False

        def take() -> None:
            with self._lock:
                if job not in self._stages and (is_over or len(self._stages) >= AT_ONCE):
                    raise NoTurnError
                self._stages[job] = stage

        with self._lock:
            if stage == "compile":
                self._stages[job] = stage
        token = take_turn.set(take)
        try:
            yield
        finally:
            take_turn.reset(token)
            with self._lock:
                # The job's thread may still be running, and must not take a turn now.
                is_over = True
                had_turn = self._stages.pop(job, None)
            if had_turn:
                self._on_room()
