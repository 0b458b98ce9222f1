"""The queues' rules, on a real Redis, with workers that only pass jobs along."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid4

import pytest
from msgspec.structs import replace

from gramway.bus.client import Client
from gramway.bus.server import Handler, Server
from gramway.dispatch import Caller, Order
from gramway.protocol import Load
from gramway.worker import Settings
from gramway.worker.serving import serving
from tests.support.decoding import job
from tests.support.scripted import Scripted

INFO = serving(Scripted(), "m", Settings())[1]
SLOW = Load(seconds_per_token=1)


class Bus(AsyncExitStack):
    def __init__(self, url):
        super().__init__()
        self.url, self.client = url, Client(url, worker_wait=60)

    async def worker(self, **stages):
        """It takes jobs at the stages that are named. Returns an event that stops it."""
        server = Server(self.url, replace(INFO, id=uuid4().hex), lambda: SLOW)

        def handler(stage):
            run = stages.get(stage)
            return Handler(lambda lease, _: run(server, lease), lambda: 100 if run else 0)

        handlers = {stage: handler(stage) for stage in ("preflight", "compile", "decode")}
        task = asyncio.create_task(server.serve(handlers, stop := asyncio.Event(), 0))
        self.push_async_callback(asyncio.wait, [task])
        self.callback(stop.set)
        await server.listed.wait()
        return stop

    async def submit(self, pin="", prefix=""):
        order = Order(job("hi"), "m", pin, Caller(), 1000, 60, False, False, prefix=prefix)
        return await self.enter_async_context(self.client.submit(order))


@asynccontextmanager
async def bus_on(fleet):
    fleet.start_redis()
    bus = Bus(fleet.url)
    async with asyncio.timeout(30), bus.client.running(), bus:
        yield bus


def passing_to(stage, tokens=1, spent=0, seen=None):
    async def run(server, lease):
        if seen:
            seen.put_nowait(lease.id)
        await server.pass_on(lease, stage, tokens, spent)

    return run


def holding(seen):
    async def run(server, lease):
        seen.put_nowait(lease.id)
        await asyncio.Event().wait()

    return run


def waits(fleet):
    """For how many seconds each job in the decode queue is still kept for one worker."""
    entries = fleet.keys.zrange("gramway:decode:m", 0, -1)
    return sorted(int(entry.split(b":")[3]) / 1000 - fleet.keys.time()[0] for entry in entries)


async def queued(fleet, count):
    while fleet.keys.zcard("gramway:decode:m") != count:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


def test_a_job_does_not_wait_for_a_worker_that_has_gone(fleet):
    async def run():
        async with bus_on(fleet) as bus:
            preferred = await bus.worker(preflight=passing_to("decode", spent=600))
            await bus.worker(decode=holding(started := asyncio.Queue()))
            ticket = await bus.submit()
            await queued(fleet, 1)
            assert waits(fleet)[0] > 500
            preferred.set()
            assert await started.get() == ticket.id

    asyncio.run(run())


@pytest.mark.parametrize(("tokens", "most"), [(5000, 1000), (100, 100)])
def test_a_job_waits_for_its_prefix_no_longer_than_either_prompt_takes(fleet, tokens, most):
    async def run():
        async with bus_on(fleet) as bus:
            await bus.worker(preflight=passing_to("decode", tokens))
            holder = (await bus.client.workers())[0].id
            fleet.keys.hset("gramway:prefixes:m", "p", f"{holder} 1000")
            await bus.submit(prefix="p")
            await queued(fleet, 1)
            assert most - 30 < waits(fleet)[0] <= most + 1

    asyncio.run(run())


def test_a_job_does_not_spin_between_a_worker_with_no_turn_and_one_with_no_slot(fleet):
    async def run():
        async with bus_on(fleet) as bus:
            await bus.worker(preflight=passing_to("decode"), compile=passing_to("decode"))
            await bus.worker(decode=passing_to("compile", seen=(tries := asyncio.Queue())))
            await bus.submit()
            await tries.get()
            began = asyncio.get_running_loop().time()
            await tries.get()
            assert asyncio.get_running_loop().time() - began > 0.5

    asyncio.run(run())


def test_a_job_that_left_its_slot_to_compile_goes_first_afterwards(fleet):
    async def run():
        async with bus_on(fleet) as bus:
            await bus.worker(preflight=passing_to("decode"))
            busy = await bus.worker(decode=passing_to("compile", seen=(tries := asyncio.Queue())))
            first = await bus.submit()
            await tries.get()
            await asyncio.sleep(0.1)
            busy.set()
            for _ in range(3):
                await bus.submit()
            await queued(fleet, 3)
            await bus.worker(compile=passing_to("decode"))
            await queued(fleet, 4)
            assert fleet.keys.zrange("gramway:decode:m", 0, 0)[0].decode().startswith(first.id)

    asyncio.run(run())


def test_an_expired_entry_that_no_worker_can_take_does_not_hold_the_turns_back(fleet):
    async def run():
        async with bus_on(fleet) as bus:
            dead = await bus.submit(pin="gone")
            (entry,) = fleet.keys.zrange("gramway:preflight:m", 0, -1)
            fleet.keys.delete(f"gramway:job:{dead.id}", b"arq:job:" + entry)
            await bus.submit()
            assert fleet.keys.zscore("gramway:preflight:m", entry) is None

    asyncio.run(run())
