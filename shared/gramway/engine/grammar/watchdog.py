"""Watch calls into XGrammar, which can't be interrupted, and may run for hours on some grammars.

When a call passes its time limit, its job ends and the call is abandoned on its thread. Most such
calls soon return. One that doesn't is *stuck*: its grammar is refused from then on, and only ending
the process stops it.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass
from typing import Generic, TypeVar

from gramway.engine.clocks import Clock, own_clock
from gramway.engine.grammar.sandbox import POLL_SECONDS, OverrunError
from gramway.errors import Code, GramwayError

STUCK_AFTER = 2.0  # CPU seconds past a call's limit.
MOST_STUCK = 4  # With so many threads stuck, no new grammar is compiled.
ADVICE = "Rewrite the rules that can match one text in many ways."

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class AbandonedCall:
    """A call into XGrammar that is still running, though its job has ended."""

    grammar: str  # The grammar's digest.
    is_running: Callable[[], bool]
    seconds_over: Clock  # The CPU time that it has taken past its limit.


class Watchdog:
    """Any thread may call its methods."""

    def __init__(self, refused: Iterable[str] = ()) -> None:
        self.refused = dict.fromkeys(refused)  # The digests of grammars, the oldest first.
        self._abandoned: list[AbandonedCall] = []
        self._lock = threading.Lock()

    def run(self, grammar: str, seconds: float, *functions: Callable[[], T]) -> list[T]:
        """Run each on a new thread. Raises `OverrunError` if one takes over `seconds` of CPU."""
        calls = [_Call(function) for function in functions]
        while wait([call.result for call in calls], POLL_SECONDS).not_done:
            if any(call.clock() > seconds for call in calls):
                for call in calls:
                    self.watch(call.abandon(grammar, seconds))
                raise OverrunError
        return [call.result.result() for call in calls]

    def watch(self, call: AbandonedCall) -> None:
        with self._lock:
            self._abandoned.append(call)

    def count_stuck(self) -> int:
        """Count the stuck calls, and refuse their grammars from now on. Call it regularly."""
        with self._lock:
            self._abandoned = [call for call in self._abandoned if call.is_running()]
            stuck = [call for call in self._abandoned if call.seconds_over() > STUCK_AFTER]
            self.refused |= dict.fromkeys(call.grammar for call in stuck)
        return len(stuck)

    def refusal(self, grammar: str) -> GramwayError | None:
        if grammar not in self.refused:
            return None
        message = "This constraint was too slow on an earlier request, so it is not tried again."
        return GramwayError(Code.CONSTRAINT_TOO_SLOW, f"{message} {ADVICE}")

    def check(self, grammar: str) -> None:
        if refusal := self.refusal(grammar):
            raise refusal

    def check_room(self) -> None:
        """Refuse new grammars once too many threads are stuck.

        A worker is replaced at its first stuck call, so this matters for a model in the caller's
        process.
        """
        if self.count_stuck() >= MOST_STUCK:
            raise GramwayError(
                Code.CONSTRAINT_TOO_SLOW,
                f"{MOST_STUCK} threads are stuck on earlier constraints that were too slow. "
                "No new constraint is compiled until one ends, or the program starts again.",
            )


class _Call(Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        self.result: Future[T] = Future()
        self.clock: Clock = lambda: 0.0  # Until its thread has begun.
        arguments = self._run, function
        threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()

    def abandon(self, grammar: str, seconds: float) -> AbandonedCall:
        return AbandonedCall(
            grammar, lambda: not self.result.done(), lambda: self.clock() - seconds
        )

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self.clock = own_clock()
            self.result.set_result(function())
        except Exception as error:
            self.result.set_exception(error)
