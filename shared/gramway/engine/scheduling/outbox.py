"""Gather each job's steps from the threads that write them, and send its end after the last."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from gramway.engine.scheduling.task import Tasks
from gramway.errors import GramwayError
from gramway.protocol import Step


class Update(NamedTuple):
    job: Tasks
    # A job's last update is an error, or None if the job finished.
    outcome: Step | GramwayError | None


class Outbox:
    """Any thread may call its methods. Updates for a job that has ended are dropped."""

    def __init__(self, emit: Callable[[list[Update]], None]) -> None:
        self._emit, self._lock = emit, threading.Lock()
        self._updates: list[Update] = []
        self._unfinished: dict[Tasks, int] = {}  # How many tasks each job is known to have left.

    def expect_task(self, job: Tasks) -> None:
        with self._lock:
            self._unfinished[job] = self._unfinished.get(job, 0) + 1

    def post(self, job: Tasks, step: Step | None, *, ends_task: bool) -> None:
        with self._lock:
            if job not in self._unfinished:
                return
            if step:
                self._updates.append(Update(job, step))
            self._unfinished[job] -= ends_task
            if not self._unfinished[job]:
                del self._unfinished[job]
                self._updates.append(Update(job, None))

    def drop(self, job: Tasks, error: GramwayError | None = None) -> None:
        with self._lock:
            if self._unfinished.pop(job, None) and error:
                self._updates.append(Update(job, error))

    def flush(self) -> None:
        with self._lock:
            if updates := self._updates:
                self._updates = []
                self._emit(updates)
