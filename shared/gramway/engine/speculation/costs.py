"""How long passes take on this machine, which decides whether a draft saves time.

Passes are timed once, at start-up, so that a busy moment later doesn't change what is drafted.
"""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from gramway.engine.backend import Backend, Chunk, Drafter

SIZES = (1, 2, 3, 4, 8, 16, 32, 64, 128)
TRIES = 3
LONG_PASS = 0.5  # Seconds. Passes this slow are timed once, and no larger one is tried.
QUICK_PASS = 0.05  # Sizes past 32 are tried only after a pass that was this quick.
GUESS_SECONDS = 1e-4  # Roughly the time that Python takes over one guess of any proposer.


@dataclass(frozen=True)
class Costs:
    # The time of a pass with each number of tokens in `SIZES`, as far as they were timed.
    seconds: Sequence[float]
    # The seconds for one guess, by the drafter's name.
    guesses: Mapping[str, float] = field(default_factory=dict)
    _paying: dict[int, bool] = field(default_factory=dict, init=False)

    def share(self, tokens: int, batch_size: int) -> float:
        """One task's share of a pass's seconds, when `batch_size` tasks each feed `tokens`."""
        seconds, total = self.seconds, tokens * batch_size
        below = min(bisect_right(SIZES, total), len(seconds)) - 1
        # Interpolate between two timed sizes. Past the largest, extrapolate with the average slope.
        a, b = (below, below + 1) if below + 1 < len(seconds) else (0, below)
        slope = (seconds[b] - seconds[a]) / (SIZES[b] - SIZES[a])
        return (seconds[below] + slope * (total - SIZES[below])) / batch_size

    def pays(self, batch_size: int) -> bool:
        """Whether a fully correct draft of some length would be quicker than one pass per token."""
        if batch_size not in self._paying:
            alone = self.share(1, batch_size)
            self._paying[batch_size] = any(
                self.share(size, batch_size) + (size - 1) * GUESS_SECONDS < size * alone
                for size in SIZES[1:]
            )
        return self._paying[batch_size]


def measure(backend: Backend, drafters: Mapping[str, Drafter]) -> Costs:
    """Time the model and its drafters. It uses slot 0, and leaves that empty."""
    most = min(backend.capabilities.batch, backend.capabilities.context - 1)

    def run(size: int) -> None:
        backend.truncate(0, 0)
        backend.forward([Chunk(0, 0, range(size), range(size))])

    seconds: list[float] = []
    run(1)  # A warm-up, which pages the weights in.
    for size in SIZES:
        longest = LONG_PASS if size <= 32 else QUICK_PASS
        if len(seconds) > 1 and (seconds[-1] > longest or size > most):
            break
        seconds.append(max(_best_time(partial(run, size)), *seconds, 0))
    guesses = {}
    for name, drafter in drafters.items():
        run(1)
        runs = ({0: range(length)} for length in range(2, TRIES + 2))
        guesses[name] = _best_time(partial(_guess, drafter, runs))
    backend.truncate(0, 0)
    return Costs(seconds, guesses)


def _guess(drafter: Drafter, runs: Iterator[Mapping[int, Sequence[int]]]) -> None:
    drafter.predict(next(runs))


def _best_time(work: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < TRIES and sum(times) < LONG_PASS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
