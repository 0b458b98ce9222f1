"""A job's record and its stream of events. These are thin wrappers of the Lua in `scripts`."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
from arq import ArqRedis

from gramway import protocol
from gramway.bus import queue, scripts
from gramway.bus.presence import Presence
from gramway.dispatch import Caller, Order
from gramway.errors import BusyError, Code
from gramway.protocol import Accepted, Event, Started, Step

PAGE = 256

JobStatus = Literal["queued", "held", "ended", "lost", "gone"]


class Standing(NamedTuple):
    """A job's state in Redis, and how many events it has."""

    state: JobStatus
    events: int
    # If its worker was just found to be lost, the seconds since that worker last renewed it.
    silence: float = 0


class Entry(msgspec.Struct, array_like=True):
    """An event in a job's stream."""

    id: str
    number: int  # From 1.
    holder: str
    # Empty in a pushed entry whose event was too large. The gateway then reads it from the stream.
    event: bytes = b""


@dataclass(eq=False)
class Lease:
    """A worker's right to run a job and publish its events, for as long as it renews it."""

    id: str
    holder: str
    job: bytes
    events: int  # How many events the job has, including those not yet sent to Redis.
    trace: dict[str, str]
    marks: int  # Blame for the workers that were lost while they held this job. See `scripts`.
    # The times of its first and last step here. They are noted only if it has marks.
    first_step: float | None = None
    last_step: float = 0

    def note_step(self, now: float) -> None:
        self.first_step, self.last_step = self.first_step or now, now

    @property
    def seconds_of_steps(self) -> float:
        return self.last_step - (self.first_step or 0)

    @property
    def is_suspect(self) -> bool:
        return self.marks >= scripts.SUSPICION


PUSHED = msgspec.msgpack.Decoder(list[Entry])
_ENTRY = msgspec.msgpack.Decoder(Entry)


class Records:
    """The operations on jobs' records, for one gateway or worker."""

    def __init__(self, redis: ArqRedis, presence: Presence) -> None:
        self._redis, self._presence, script = redis, presence, redis.register_script
        self._create, self._keep = script(scripts.CREATE), script(scripts.KEEP)
        self._withdraw, self._depth = script(scripts.WITHDRAW), script(scripts.DEPTH)
        self._claim, self._renew = script(scripts.CLAIM), script(scripts.RENEW)
        self._hand_over, self._pass_on = script(scripts.HAND_OVER), script(scripts.PASS_ON)
        self._note, self._queued = script(scripts.NOTE), script(scripts.QUEUED)
        self._append = script(scripts.APPEND)

    async def create(self, order: Order, job: bytes) -> None:
        """Record an encoded job and queue it, if the limits allow.

        Its events come to this process.
        """
        caller = order.caller
        # Bulk jobs may fill only three quarters of the queue.
        most_waiting = order.most_waiting - order.most_waiting // 4 * order.bulk
        limits = most_waiting, caller.concurrency, caller.rate
        # With the pin, so that the preferred worker is one that can take this job.
        prefix = order.prefix and order.prefix + order.pin
        fields = (
            *("job", job, "pin", order.pin, "channel", self._presence.channel),
            *("live", int(order.live), "bulk", int(order.bulk), "call", queue.call(order.bulk)),
            *("trace", msgspec.msgpack.encode(order.trace), "prefix", prefix),
        )
        names = order.id, order.model, caller.owner
        if refusal := await self._create(args=[*names, *limits, *fields]):
            raise busy(refusal, caller)

    async def keep(self, ids: Sequence[str]) -> list[Standing]:
        """Renew records, and queue again those whose worker is lost."""
        found = await self._keep(args=[self._presence.witness, *ids])
        return [Standing(state.decode(), events, ms / 1000) for state, events, ms in found]

    async def withdraw(self, id: str) -> None:
        await self._withdraw(args=[id])

    async def waiting(self, model: str) -> int:
        return int(await self._depth(args=[model]))

    async def read(self, id: str, after: int) -> list[Entry]:
        found = await self._redis.xrange(f"gramway:events:{id}", f"0-{after + 1}", count=PAGE)
        return [_ENTRY.decode(fields[b"entry"]) for _, fields in found]

    async def queued(self, ids: Sequence[str]) -> set[str]:
        return {id.decode() for id in await self._queued(args=ids)}

    async def claim(self, entry: str, worker: str) -> Lease | None:
        """Take a job out of a queue and hold it. None if nobody waits for it any more."""
        id, holder = entry.partition(":")[0], secrets.token_hex(6)
        if not (
            found := await self._claim(args=[self._presence.witness, id, entry, holder, worker])
        ):
            return None
        job, events, trace, marks = found
        return Lease(id, holder, job, events, msgspec.msgpack.decode(trace), marks)

    async def renew(self, leases: Sequence[Lease]) -> list[bool]:
        arguments = [part for lease in leases for part in (lease.id, lease.holder)]
        return list(map(bool, await self._renew(args=[self._presence.witness, *arguments])))

    async def hand_over(self, lease: Lease) -> None:
        """Give up a lease, and put its job first in the queue that it came from."""
        await self._hand_over(args=[lease.id, lease.holder])

    async def pass_on(self, lease: Lease, stage: queue.Stage, tokens: int, spent: float) -> None:
        """Queue a job for another stage. Its prompt's `tokens` took `spent` seconds to prepare."""
        await self._pass_on(args=[lease.id, lease.holder, stage, tokens, int(spent * 1000)])

    async def note_alone(self, lease: Lease) -> None:
        """Note that the job now runs alone, so it is to blame if this worker is lost."""
        await self._note(args=[lease.id, lease.holder, "alone", lease.holder])

    async def clear_marks(self, lease: Lease) -> None:
        await self._note(args=[lease.id, lease.holder, "marks", 0])
        lease.marks = 0

    async def append(self, events: Sequence[tuple[Lease, int, Event]]) -> list[bool]:
        """Append numbered events at once, and say for each whether its lease still held."""
        encode = msgspec.msgpack.encode
        heads = [(lease.id, lease.holder, number, _kind(e)) for lease, number, e in events]
        entries = (
            encode(Entry(lease.id, number, lease.holder, protocol.encode(event)))
            for lease, number, event in events
        )
        return list(map(bool, await self._append(args=[encode(heads), *entries])))


def is_last(event: Event) -> bool:
    return not isinstance(event, Accepted | Started | Step)


def _kind(event: Event) -> str:
    if is_last(event):
        return "last"
    return "step" if isinstance(event, Step) else "stage"


def busy(refusal: tuple[bytes, int], caller: Caller) -> BusyError:
    """The error for a script's refusal, which is a limit's name and the milliseconds to wait."""
    limit, seconds = refusal[0], max(math.ceil(refusal[1] / 1000), 1)
    if limit == b"queue":
        return BusyError(Code.QUEUE_FULL, "The queue is full (--max-queue). Try again.", seconds)
    allowed = f"{caller.rate} a minute" if limit == b"rate" else f"{caller.concurrency} at once"
    message = f"This key's requests are limited to {allowed}. Try again."
    return BusyError(Code.RATE_LIMIT_EXCEEDED, message, seconds)
