"""The gateway's side of the bus: submit jobs, keep them alive, and withdraw them on leaving."""

import asyncio
import logging
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from uuid import uuid4

from gramway import protocol
from gramway.bus.admitting import admitted
from gramway.bus.connection import FAULTS, connect, reaching
from gramway.bus.presence import Presence
from gramway.bus.records import PUSHED, Records
from gramway.bus.registry import Registry
from gramway.bus.ticket import LOST, Ticket
from gramway.dispatch import KILLS_WORKERS, LATE, Caller, Order, Watcher
from gramway.errors import BusyError, Code, GramwayError
from gramway.protocol import Failed, WorkerInfo

WATCH = 0.5  # Seconds between renewals of the running jobs.
ROLL_CALL = 0.1  # Seconds between checks for a dead worker, while any job is open.
AT_A_TIME = 500  # Jobs in one script, so that Redis is never busy for long.
QUIET = 3.0  # Seconds between renewals of the jobs that are only waiting in a queue.
# Seconds that open jobs survive while Redis is unreachable. Their records last a little longer.
OUTAGE = 10.0

_FAILURES = {"gone": LOST, "lost": KILLS_WORKERS}
_STOPPING = Failed(Code.SHUTTING_DOWN, "The gateway is stopping. Try again.")
_NO_WORKER = Failed(Code.NO_WORKER, "No worker came for this request (--worker-wait). Start one.")
_TOO_LARGE = "The open requests are too large together (--max-queue-bytes). Try again."

log = logging.getLogger(__name__)


class Client:
    """The `Dispatcher` that reaches workers through Redis."""

    def __init__(self, url: str, worker_wait: float = 0, most_bytes: int = sys.maxsize) -> None:
        """`most_bytes` limits the total size of this gateway's open jobs, which Redis holds."""
        self._redis, self._worker_wait = connect(url), worker_wait
        self._most_bytes, self._bytes = most_bytes, 0
        self._presence = presence = Presence(self._redis, f"gramway:gateway:{uuid4().hex}")
        self._records = Records(self._redis, presence)
        self._registry = Registry(self._redis, presence)
        self._roll: set[bytes] = set()  # The workers that were alive at the last check.
        self._tickets: dict[str, Ticket] = {}
        self._seen: dict[str, tuple[float, WorkerInfo]] = {}
        self._stopping = False
        self.live: list[WorkerInfo] = []  # `live` and `depths` are as of the last check.
        # The waiting jobs, by model. None while Redis is unreachable.
        self.depths: dict[str, int] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(self._presence.hold(self._receive)),
                group.create_task(self._watch()),
            ]
            yield
            for task in tasks:
                task.cancel()
        await self._redis.connection_pool.disconnect()

    async def workers(self) -> list[WorkerInfo]:
        with reaching():
            self.live = await self._registry.workers()
        now = time.monotonic()
        seen = self._seen | {worker.id: (now, worker) for worker in self.live}
        self._seen = {id: pair for id, pair in seen.items() if now - pair[0] <= self._worker_wait}
        return self.live

    @property
    def recent(self) -> list[WorkerInfo]:
        return [worker for _, worker in self._seen.values()]

    async def waiting(self) -> dict[str, int]:
        """How many jobs wait for each model that is served, or lately was."""
        names = sorted({worker.model for worker in self.recent})
        with reaching():
            self.depths = {name: await self._records.waiting(name) for name in names}
        return self.depths

    @asynccontextmanager
    async def submit(self, order: Order, watcher: Watcher | None = None) -> AsyncIterator[Ticket]:
        job, ticket = protocol.encode(order.job), Ticket(self._records, order, watcher)
        # Bulk jobs may use only three quarters of the limit. A job always fits if no other is open.
        room = self._most_bytes - self._most_bytes // 4 * order.bulk - self._bytes
        if (size := len(job)) > room and self._bytes:
            raise BusyError(Code.QUEUE_FULL, _TOO_LARGE, 1)
        self._bytes += size
        self._tickets[ticket.id] = ticket  # Its first event may come before Redis's reply does.
        try:
            with reaching():
                await self._presence.established()
                await self._records.create(order, job)
            del job
            ticket.made = True
            yield ticket
        except GramwayError as error:
            if error.code == Code.QUEUE_UNAVAILABLE and not ticket.made:
                # Skip the withdrawal, which would wait for Redis again.
                self._tickets.pop(ticket.id, None)
            raise
        finally:
            self._bytes -= size
            await self._withdraw(ticket)

    def admit(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        return admitted(self._redis, caller)

    def end_all(self) -> None:
        """End every job in an error, since the gateway is stopping."""
        self._stopping = True
        for ticket in self._tickets.values():
            ticket.end(_STOPPING)

    async def _withdraw(self, ticket: Ticket) -> None:
        if self._tickets.pop(ticket.id, None):
            with suppress(*FAULTS):  # If this fails, the record expires.
                await self._records.withdraw(ticket.id)

    def _receive(self, data: bytes) -> None:
        for entry in PUSHED.decode(data):
            if ticket := self._tickets.get(entry.id):
                ticket.offer(entry)

    async def _watch(self) -> None:
        reached = last_full_check = time.monotonic()
        urgent = False
        while True:
            try:
                if every := urgent or time.monotonic() - last_full_check > QUIET:
                    last_full_check = time.monotonic()
                await self._check_jobs(every=every)
                reached = time.monotonic()
                urgent = await self._wait_for_a_death()
                continue
            except GramwayError as error:
                urgent, self.depths = True, None
                if time.monotonic() - reached > OUTAGE:
                    for ticket in self._tickets.values():
                        ticket.end(Failed.of(error))
            except Exception:  # Every request depends on this loop.
                log.exception("Watching the jobs failed")
            await asyncio.sleep(WATCH)

    async def _wait_for_a_death(self) -> bool:
        """Wait up to `WATCH` seconds for a worker to disappear. Returns whether one did."""
        for turn in range(round(WATCH / ROLL_CALL)):
            if self._tickets or not turn:
                with reaching():
                    before, self._roll = self._roll, await self._registry.call_roll()
                if before - self._roll:
                    return True
            await asyncio.sleep(ROLL_CALL)
        return False

    async def _check_jobs(self, *, every: bool) -> None:
        """Renew the open jobs, requeue those whose worker died, and notice events that were missed.

        Without `every`, the jobs that are only waiting in a queue are not renewed.
        """
        served = {(worker.model, pin) for worker in await self.workers() for pin in worker.pins}
        due = [t for t in self._tickets.values() if t.made and (every or t.state != "queued")]
        for first in range(0, len(due), AT_A_TIME):
            await self._renew(due[first : first + AT_A_TIME])
        now = time.monotonic()
        for ticket in list(self._tickets.values()):
            if ticket.state != "queued" or (ticket.model, ticket.pin) in served:
                ticket.served = now
            if self._stopping or now > ticket.deadline:
                ticket.end(_STOPPING if self._stopping else LATE)
            elif now - ticket.served > self._worker_wait:
                ticket.end(_NO_WORKER)
            # Don't wait for its reader, which may be slow to notice the failure.
            if ticket.fate and ticket.made:
                await self._withdraw(ticket)
        await self.waiting()

    async def _renew(self, tickets: list[Ticket]) -> None:
        with reaching():
            found = await self._records.keep([ticket.id for ticket in tickets])
        for ticket, standing in zip(tickets, found, strict=True):
            ticket.observe(standing)
            if standing.state in _FAILURES:
                ticket.end(_FAILURES[standing.state])
