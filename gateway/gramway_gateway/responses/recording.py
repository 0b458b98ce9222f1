"""Write a response to the store as it is made, if it is to be stored and there is room."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec

from gramway.bus.ledger import StoreFullError
from gramway.bus.logs import LEASE_MS
from gramway.bus.store import Store
from gramway.errors import GramwayError
from gramway_gateway.responses import stored
from gramway_gateway.responses.events import Rendering
from gramway_gateway.responses.items import Item
from gramway_gateway.sse import Named

# Seconds between renewals of the lease, which is also how soon an idle response sees a
# cancellation.
RENEW = 0.5


class Recording:
    def __init__(self, store: Store, rendering: Rendering) -> None:
        self._store, self._rendering, self._id = store, rendering, rendering.response["id"]
        self._written = 0
        self._unwritten: list[bytes] = []
        self._snapshot = b""  # The response as of its last change of status, if not yet written.
        self._closed = False
        self.headers: dict[str, str] = {}

    @asynccontextmanager
    async def opened(self, input: list[Item], earlier: stored.Earlier) -> AsyncIterator[None]:
        """Store the response during the block. If it hasn't ended by the end, it is cancelled."""
        try:
            await self._create(input, earlier)
        except StoreFullError as full:
            self._go_unstored(full)
        if not self._rendering.response["store"]:
            yield
            return
        interval = stored.POLL if self._rendering.response["background"] else RENEW
        self._writing = asyncio.create_task(self._keep_writing(interval))
        try:
            yield
        finally:
            self._writing.cancel()
            if not self._closed:
                # If this fails, the response ends when its lease lapses.
                with suppress(GramwayError):
                    await self._write(closes=False)
                    response = await stored.raw(self._store, self._id)
                    await stored.cancel(self._store, self._id, response)

    async def events(self) -> AsyncIterator[Named]:
        """Yield the response's events. The last one is held back until it has been stored."""
        response = self._rendering.response
        async for event in self._rendering.events():
            yield await self._recorded(event) if response["store"] else event

    async def run_alone(self, resources: AsyncExitStack) -> None:
        """Run with no client until the response ends, or is cancelled or deleted."""

        async def run() -> None:
            with suppress(GramwayError):
                async for _ in self.events():
                    pass

        async with resources:
            running = asyncio.create_task(run())
            self._writing.add_done_callback(lambda task: task.cancelled() or running.cancel())
            await asyncio.wait([running])

    async def _create(self, input: list[Item], earlier: stored.Earlier) -> None:
        """Create the record. If it can link to the previous response, only new items are stored."""
        encode = msgspec.json.encode
        new, response = input[len(earlier.input) :], encode(self._rendering.response)
        if not await self._store.create(self._id, encode(new), response, after=earlier.id):
            await self._store.create(self._id, encode(input), response)

    def _go_unstored(self, full: StoreFullError) -> None:
        if self._rendering.response["background"]:
            message = f"A background response has to be stored. {full.message}"
            raise GramwayError(full.code, message, "background")
        self._rendering.response["store"] = False
        self.headers["x-gramway-not-stored"] = full.cause

    async def _recorded(self, event: Named) -> Named:
        response = self._rendering.response
        self._unwritten.append(event.data)
        if event.name != f"response.{response['status']}":
            return event
        self._snapshot = msgspec.json.encode(response)
        if response["status"] in stored.RUNNING:
            return event
        self._writing.cancel()
        try:
            await self._close()
        except StoreFullError as full:
            self._go_unstored(full)
            self._closed = True
            with suppress(GramwayError):  # If this fails, the response ends when its lease lapses.
                await self._store.delete(self._id)
            number = self._written + len(self._unwritten) - 1
            return stored.event(response["status"], number, response=response)
        return event

    async def _keep_writing(self, interval: float) -> None:
        """Write new events and renew the lease, until the response is closed by someone else."""
        renewed = time.monotonic()
        while True:
            await asyncio.sleep(interval)
            if self._unwritten or time.monotonic() - renewed >= RENEW:
                renewed = time.monotonic()
                with suppress(GramwayError):
                    if not await self._write(closes=False):
                        return

    async def _close(self) -> None:
        """Write the finished response, retrying for as long as the lease lasts."""
        deadline = time.monotonic() + LEASE_MS / 1000
        while not self._closed:
            try:
                await self._write(closes=True)
                self._closed = True
            except GramwayError as error:
                has_client = not self._rendering.response["background"]
                can_go_unstored = has_client and isinstance(error, StoreFullError)
                if can_go_unstored or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(RENEW)

    async def _write(self, *, closes: bool) -> bool:
        events, snapshot = list(self._unwritten), self._snapshot
        open = await self._store.append(self._id, self._written, events, snapshot, closes=closes)
        self._written += len(events)
        del self._unwritten[: len(events)]
        if self._snapshot is snapshot:
            self._snapshot = b""
        return open
