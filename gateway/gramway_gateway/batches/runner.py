"""Run the batches that this gateway holds, and take over those whose gateway has gone."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from gramway.bus.catalog import Hold
from gramway.dispatch import Caller
from gramway.errors import GramwayError
from gramway_gateway.batches.journal import Journal, TakenOverError
from gramway_gateway.batches.pacing import Pacing
from gramway_gateway.batches.run import Run
from gramway_gateway.context import Gateway

POLL = 1.0  # Seconds between checks for batches to take over.

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._runs: dict[asyncio.Task[None], Hold] = {}
        self._pacings: WeakValueDictionary[str, Pacing] = WeakValueDictionary()  # By owner.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run batches during the block.

        When it ends, they are saved and handed to other gateways.
        """
        looking = asyncio.create_task(self._take_over())
        try:
            yield
        finally:
            runs = dict(self._runs)
            for task in (looking, *runs):
                task.cancel()
            await asyncio.wait([looking, *runs])
            # If this fails, they are taken over once their leases lapse.
            with suppress(GramwayError):
                for hold in runs.values():
                    await self._gateway.batches.of(hold.owner).hand_over(hold)

    def start(self, hold: Hold) -> None:
        # A new context, or its rows would join the trace of the request that created the batch.
        task = asyncio.create_task(self._run(hold), context=contextvars.Context())
        self._runs[task] = hold
        task.add_done_callback(self._runs.pop)

    async def _take_over(self) -> None:
        while True:
            with suppress(GramwayError):
                while hold := await self._gateway.batches.take_over():
                    log.info("Taking over a batch", extra={"batch": hold.id})
                    self.start(hold)
            await asyncio.sleep(POLL)

    async def _run(self, hold: Hold) -> None:
        """Run a batch. After an error its lease lapses, and then some gateway tries again."""
        gateway, about = self._gateway.seen_by(Caller(hold.owner)), {"batch": hold.id}
        pacing = self._pacings.setdefault(hold.owner, Pacing(gateway.client))
        try:
            await Run(gateway, await Journal.open(gateway, hold), pacing).to_end()
        except* TakenOverError:
            log.warning("Another gateway has taken over a batch", extra=about)
        except* GramwayError as faults:
            log.warning("A batch is paused: %s", faults.exceptions[0], extra=about)
        except* Exception:
            log.exception("A batch is paused by a fault", extra=about)
