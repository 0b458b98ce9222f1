"""A submitted job, as its gateway follows it.

Redis pushes events as they happen, and the ticket buffers a few. An event that doesn't fit the
buffer, or whose push was lost, is read from the job's stream when it is needed. So a slow reader
costs its gateway no more memory.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress

from gramway import protocol
from gramway.bus.connection import FAULTS
from gramway.bus.records import PAGE, Entry, JobStatus, Records, Standing, is_last
from gramway.dispatch import Order, Watcher
from gramway.errors import Code, GramwayError
from gramway.protocol import Event, Failed, Finished, Origin, Started, Step

LOST = Failed(Code.QUEUE_UNAVAILABLE, "Redis lost this request, or a part of it. Try again.")


class Ticket:
    def __init__(self, records: Records, order: Order, watcher: Watcher | None) -> None:
        self.id, self.model, self.pin = order.id, order.model, order.pin
        self.deadline = time.monotonic() + order.seconds
        self.made = False  # Whether its record has been created in Redis.
        self.origin: Origin | None = None
        # Set when the gateway ends the job. The reader gets it after the buffered events.
        self.fate: Failed | None = None
        self.state: JobStatus = "held"  # As last seen, unless an event has come since.
        self.served = time.monotonic()  # When it last had a worker that could take it.
        self._records, self._watcher = records, watcher
        self._page: deque[Event] = deque()
        # How many events have been read from Redis, and how many are known to exist.
        self._taken = self._known = 0
        self._holder = ""
        self._counts_against_key = order.caller.concurrency > 0
        self._news = asyncio.Event()

    async def next(self) -> Event:
        await self.peek()
        return self._page.popleft()

    async def peek(self) -> Event:
        while not self._page:
            if self.fate:
                raise self.fate.error()
            self._news.clear()
            if self._known <= self._taken or not await self._catch_up():
                await self._news.wait()
        if is_last(event := self._page[0]) and self._counts_against_key:
            # Now, since the caller may send its next request the moment that it has this answer.
            self._counts_against_key = False
            with suppress(*FAULTS):
                await self._records.withdraw(self.id)
        if isinstance(event, Failed):
            raise event.error()
        return event

    def offer(self, entry: Entry) -> None:
        self.state = "held"
        if entry.event and entry.number == self._taken + 1 and len(self._page) < PAGE // 8:
            self._take(entry)
        self._known = max(self._known, entry.number)
        self._news.set()

    def observe(self, standing: Standing) -> None:
        """Take in the job's state from Redis, unless a newer event has already arrived."""
        if standing.silence and self._watcher:
            self._watcher.lapsed(standing.silence)
        if standing.events >= self._known:
            self.state, self._known = standing.state, standing.events
            if self.state == "queued" and self._watcher:
                self._watcher.queued()
        if self._known > self._taken:
            self._news.set()

    def end(self, fate: Failed) -> None:
        self.fate = self.fate or fate
        self._news.set()

    async def _catch_up(self) -> bool:
        """Read the missing events from the job's stream.

        Returns False if Redis can't be read now.
        """
        with suppress(*FAULTS):
            known = self._known
            for entry in await self._records.read(self.id, self._taken):
                if entry.number == self._taken + 1:
                    self._take(entry)
                    known = 0
            if known > self._taken:
                self.end(LOST)
            return True
        return False

    def _take(self, entry: Entry) -> None:
        try:
            event = protocol.decode(entry.event, protocol.EVENTS)
        except GramwayError as error:
            event = Failed.of(error)
        # A new holder begins with `Started`. If one doesn't, Redis failed over to a replica that
        # lacked the last events, and they were generated again, perhaps differently.
        if entry.holder != self._holder and self._taken and isinstance(event, Step | Finished):
            event = LOST
        self._taken, self._holder = entry.number, entry.holder
        if self._watcher:
            self._watcher.saw(event)
        repeats = False
        if isinstance(event, Started):
            repeats, self.origin = self.origin is not None, event.origin
        if not repeats:
            self._page.append(event)
