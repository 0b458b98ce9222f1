"""The worker's side of the bus: stay listed, take jobs, hold their leases and publish events."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gramway import protocol
from gramway.bus.connection import FAULTS, RETRY, connect, reason
from gramway.bus.presence import Presence
from gramway.bus.queue import Consumer, Stage
from gramway.bus.records import Lease, Records
from gramway.bus.registry import Registry, key_of
from gramway.bus.ticket import LOST
from gramway.errors import Code, GramwayError
from gramway.protocol import Event, Failed, Job, Load, Started, Step, WorkerInfo
from gramway.telemetry import spans

ANNOUNCE = 1.0  # Seconds between heartbeats.
# Seconds between renewals of leases. A job that publishes nothing learns this soon that it was
# withdrawn.
RENEW = 0.25
# Seconds for which steps are gathered, so that a quick model doesn't wake Redis and a gateway for
# each.
PACE = 0.04
EAGER = 4  # This many of a job's first events are sent at once, as is its last.
# A job that kills workers does so again as soon as it is back where it was. So a job that has
# published steps for this many seconds is innocent, and its marks are cleared.
PROOF = 1.0

_UNFORESEEN = Failed(Code.INTERNAL_ERROR, "The worker failed. See its log.")

log = logging.getLogger(__name__)

T = TypeVar("T")


class Handler(NamedTuple):
    run: Callable[[Lease, Job], Awaitable[None]]
    capacity: Callable[[], int]  # How many jobs it may run at once.


class Server:
    def __init__(self, url: str, worker: WorkerInfo, load: Callable[[], Load] = Load) -> None:
        self._redis, self._worker, self._load = connect(url), worker, load
        self._presence = presence = Presence(self._redis, key_of(worker))
        self._records = Records(self._redis, presence)
        self._registry = Registry(self._redis, presence)
        self.listed = asyncio.Event()  # Set once the worker is in the registry, and never cleared.
        # A job that may have killed other workers. While it is here, no other job runs.
        self._suspect: Lease | None = None
        self._draining, self._reachable = False, True
        self._held: dict[Lease, asyncio.Task[None]] = {}
        self._outbox: list[tuple[Lease, int, Event, asyncio.Future[None]]] = []
        self._due = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Whether it is listed, and takes jobs."""
        return self.listed.is_set() and self._reachable and not self._draining

    async def serve(
        self, handlers: Mapping[Stage, Handler], stop: asyncio.Event, drain: float
    ) -> None:
        """Run a handler for each job. It is cancelled if the job is withdrawn or its lease is lost.

        After `stop`, no more jobs are taken, and those that don't end within `drain` seconds go
        back to the queue. Raises a `SetupError` if the name is served by workers with another
        fingerprint.
        """
        self._consumers = {stage: self._consumer(stage, each) for stage, each in handlers.items()}
        try:
            async with asyncio.TaskGroup() as group:
                always = self._presence.hold, self._renew, self._publish
                chores = [group.create_task(chore()) for chore in always]
                taking = [group.create_task(self._consume(c)) for c in self._consumers.values()]
                taking.append(group.create_task(self._announce()))
                await stop.wait()
                self._draining = True
                for task in taking:
                    task.cancel()
                await self._leave(drain)
                for task in chores:
                    task.cancel()
        finally:
            await self._leave(0)

    def look_for_work(self, stage: Stage = "decode") -> None:
        """Call when a stage's capacity has grown."""
        self._consumers[stage].bell.set()

    async def still_queued(self, ids: Sequence[str]) -> set[str]:
        return await _retry(partial(self._records.queued, ids))

    def publish(self, lease: Lease, event: Event) -> asyncio.Future[None]:
        """Append an event after those before it. The future is done once Redis has it."""
        lease.events += 1
        if lease.marks and isinstance(event, Step):
            lease.note_step(time.monotonic())
        sent = asyncio.get_running_loop().create_future()
        self._outbox.append((lease, lease.events, event, sent))
        if lease.events <= EAGER or not isinstance(event, Step):
            self._due.set()
        elif len(self._outbox) == 1:
            asyncio.get_running_loop().call_later(PACE, self._due.set)
        return sent

    async def pass_on(self, lease: Lease, stage: Stage, tokens: int = 0, spent: float = 0) -> None:
        """Queue a job for another stage. Its prompt's `tokens` took `spent` seconds to prepare."""
        self._held.pop(lease, None)
        # If this fails, the lease lapses and the gateway queues the job again.
        with suppress(*FAULTS):
            await self._records.pass_on(lease, stage, tokens, spent)

    async def steps(self, lease: Lease) -> list[Step]:
        """The steps that earlier workers published. Call it before publishing any event."""
        events: list[Event] = []
        may_have_steps = lease.events > 1  # The first event is `Accepted`.
        while may_have_steps and len(events) < lease.events:
            entries = await _retry(partial(self._records.read, lease.id, len(events)))
            if not entries or entries[-1].number != len(events) + len(entries):
                raise LOST.error()
            events += (protocol.decode(entry.event, protocol.EVENTS) for entry in entries)
        steps = [event for event in events if isinstance(event, Step)]
        fingerprints = {event.fingerprint for event in events if isinstance(event, Started)}
        if steps and fingerprints != {self._worker.fingerprint}:
            message = "The worker stopped, and another model now has its name. Try again."
            raise GramwayError(Code.WORKER_LOST, message)
        return steps

    def _consumer(self, stage: Stage, handler: Handler) -> Consumer:
        def capacity() -> int:
            return 0 if self._suspect else handler.capacity()

        take = partial(self._take, handler)
        return Consumer(self._redis, stage, self._worker, take, capacity, lambda: not self._held)

    async def _consume(self, consumer: Consumer) -> None:
        await self.listed.wait()
        await consumer.consume()

    async def _leave(self, seconds: float) -> None:
        with suppress(*FAULTS):
            await asyncio.wait_for(self._registry.withdraw(self._worker), RETRY)
        if running := [task for each in self._consumers.values() for task in each.tasks.values()]:
            await asyncio.wait(running, timeout=seconds)
            await self._hand_over(*self._held)
            await asyncio.wait(running, timeout=RETRY)  # For arq to remove its own keys.

    async def _hand_over(self, *leases: Lease) -> None:
        for lease in leases:
            if task := self._held.pop(lease, None):
                task.cancel()
        # If this fails, the leases lapse and the gateways queue the jobs again.
        with suppress(*FAULTS):
            await asyncio.gather(*map(self._records.hand_over, leases))

    async def _take(self, handler: Handler, entry: str) -> None:
        if not (lease := await self._records.claim(entry, self._worker.id)):
            return
        if self._draining or self._suspect:
            await self._hand_over(lease)
            return
        self._suspect = lease if lease.is_suspect else None
        with spans.working_on(lease.id, spans.carried(lease.trace)):
            task = self._held[lease] = asyncio.create_task(self._run(handler, lease))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            self._held.pop(lease, None)
            self._end_isolation(lease)

    async def _isolate(self, suspect: Lease) -> None:
        log.warning("This job may have killed workers, so it runs alone")
        await self._hand_over(*(lease for lease in self._held if lease is not suspect))
        while self._load().slots:  # noqa: ASYNC110 (the engine's pass can't be interrupted)
            await asyncio.sleep(0.01)
        await _retry(partial(self._records.note_alone, suspect))

    def _end_isolation(self, lease: Lease) -> None:
        if self._suspect is lease:
            self._suspect = None
            for stage in self._consumers:
                self.look_for_work(stage)

    async def _run(self, handler: Handler, lease: Lease) -> None:
        try:
            if lease.is_suspect:
                await self._isolate(lease)
            await handler.run(lease, protocol.decode(lease.job, protocol.JOBS))
        except Exception as error:
            failed = Failed.of(error) if isinstance(error, GramwayError) else _UNFORESEEN
            if failed.code == Code.INTERNAL_ERROR:
                log.exception("Job failed")
            await self.publish(lease, failed)

    async def _announce(self) -> None:
        while True:
            jobs = self._consumers["decode"].job_counter
            try:
                await self._presence.established()
                await self._registry.announce(replace(self._worker, jobs=jobs, load=self._load()))
                self.listed.set()
                self._reachable = True
            except FAULTS as error:
                if self._reachable:
                    log.warning("Can't use Redis, and will keep trying: %s", reason(error))
                self._reachable = False
            await asyncio.sleep(ANNOUNCE)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(RENEW)
            if leases := list(self._held):
                with suppress(*FAULTS):
                    self._stop_unheld(leases, await self._records.renew(leases))
                    for lease in leases:
                        if lease.marks and lease.seconds_of_steps > PROOF:
                            await self._records.clear_marks(lease)
                            self._end_isolation(lease)

    async def _publish(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            batch, self._outbox = self._outbox, []
            if batch:
                held = await _retry(partial(self._records.append, [each[:3] for each in batch]))
                self._stop_unheld([lease for lease, *_ in batch], held)
            for *_, sent in batch:
                if not sent.done():
                    sent.set_result(None)

    def _stop_unheld(self, leases: list[Lease], held: list[bool]) -> None:
        for lease, still in zip(leases, held, strict=True):
            if not still and lease in self._held:
                self._held[lease].cancel()


async def _retry(command: Callable[[], Awaitable[T]]) -> T:
    """Try until Redis answers."""
    while True:
        with suppress(*FAULTS):
            return await command()
        await asyncio.sleep(RETRY)
