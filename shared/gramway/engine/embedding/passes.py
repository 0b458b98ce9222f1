"""Share passes among the jobs that are open, so that a large job doesn't hold up a small one."""

from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

Job = TypeVar("Job")


class Passes(Generic[Job]):
    def __init__(self, most_inputs: int, most_tokens: int) -> None:
        self._most_inputs, self._most_tokens = most_inputs, most_tokens
        self._waiting: dict[Job, deque[Sequence[int]]] = {}  # The job whose turn it is comes first.

    def add(self, job: Job, inputs: Sequence[Sequence[int]]) -> None:
        self._waiting[job] = deque(inputs)

    def drop(self, job: Job) -> None:
        self._waiting.pop(job, None)

    def take(self) -> list[tuple[Job, Sequence[int]]]:
        """The next pass. Jobs take turns to add an input, and each job's come in order."""
        taken: list[tuple[Job, Sequence[int]]] = []
        room = self._most_tokens
        while self._waiting and len(taken) < self._most_inputs:
            job, inputs = next(iter(self._waiting.items()))
            room -= len(inputs[0])
            if taken and room < 0:
                break
            taken.append((job, inputs.popleft()))
            del self._waiting[job]
            if inputs:
                self._waiting[job] = inputs
        return taken
