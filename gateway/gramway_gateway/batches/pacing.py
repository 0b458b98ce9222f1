"""Let a key's rows into the queue no faster than the workers take them."""

import asyncio
from contextlib import suppress

from gramway.dispatch import Caller, Dispatcher

ROWS_FOR_EACH_SLOT = 2  # One runs, and one is ready to follow it.
POLL = 0.5  # Seconds between checks for new workers, while rows wait.


class Pacing:
    """Limits the rows that one API key has in the queue. Its batches share one and take turns.

    They use half of the key's limits, which leaves the rest for its other requests.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._open = 0
        self._turn, self._freed = asyncio.Lock(), asyncio.Event()

    async def enter(self, caller: Caller) -> None:
        async with self._turn:
            if caller.rate:
                await asyncio.sleep(2 * 60 / caller.rate)
            while self._open >= self._most_open(caller):
                self._freed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL):
                        await self._freed.wait()
            self._open += 1

    def leave(self) -> None:
        self._open -= 1
        self._freed.set()

    def _most_open(self, caller: Caller) -> int:
        room = ROWS_FOR_EACH_SLOT * sum(worker.slots for worker in self._dispatcher.live)
        return max(min(room, caller.concurrency // 2) if caller.concurrency else room, 1)
