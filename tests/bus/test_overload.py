"""More work than room: bounded queues, deadlines, bulk work and slow readers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from gramway import protocol
from gramway.bus.client import Client
from gramway.bus.records import PAGE
from gramway.dispatch import Caller, Order
from gramway.errors import BusyError, GramwayError
from tests.support.batching import started
from tests.support.decoding import job
from tests.support.jobs import decoding, job_keys, send
from tests.support.processes import until


def test_a_full_queue_is_a_429_and_a_wait_has_keep_alives_and_a_deadline(fleet):
    stack, _ = fleet.gateway("--max-queue", "2"), fleet.worker(slots=1)
    with send(stack), ThreadPoolExecutor() as pool:
        until(lambda: decoding(fleet.keys) == 1)
        waiting = [pool.submit(stack.post, deadline=14, stream=each) for each in (False, True)]
        until(lambda: fleet.keys.zcard("gramway:decode:m") == 2)
        with pytest.raises(openai.RateLimitError) as caught:
            stack.chat("hi", stream=True)
        assert (caught.value.code, caught.value.response.headers["retry-after"]) == (
            "queue_full",
            "1",
        )
        plain, stream = (reply.result() for reply in waiting)
    assert (plain.status_code, plain.json()["error"]["code"]) == (504, "deadline_exceeded")
    assert "\n\n: keep-alive\n\n" in stream.text
    assert "deadline_exceeded" in stream.text
    until(lambda: not job_keys(fleet.keys), 20)


def test_bulk_work_waits_behind_the_rest_and_still_gets_its_turn(fleet, tmp_path):
    stack, _ = fleet.gateway(), fleet.worker(slots=1, log=tmp_path / "log")
    replies, tiers = [], ["flex"] * 3 + ["auto"] * 16
    with ThreadPoolExecutor(len(tiers)) as pool, send(stack):
        until(lambda: decoding(fleet.keys) == 1)
        for count, tier in enumerate(tiers, 1):
            replies.append(pool.submit(stack.post, "slow:", max_tokens=4, service_tier=tier))
            until(lambda count=count: fleet.keys.zcard("gramway:decode:m") == count)
    assert all(reply.result().is_success for reply in replies)
    order = started(tmp_path / "log")[1:]
    first, second, last = (order.index(r.result().headers["x-request-id"]) for r in replies[:3])
    assert 4 < first < second < 16 < last


def test_a_reader_that_takes_nothing_holds_no_slot_and_little_memory(scripted):
    async def dawdle():
        client, asked = (
            Client(scripted.redis, 60),
            job("noise", protocol.Regex("[a-z]{900}"), speculation="off"),
        )
        order = Order(asked, "m", "", Caller(), 9, 600, live=True)
        async with client.running(), client.submit(order) as ticket:
            await asyncio.to_thread(until, lambda: ticket.state == "ended")
            assert len(ticket._page) < PAGE
            events = [await ticket.next()]
            while not isinstance(events[-1], protocol.Finished):
                events.append(await ticket.next())
        return "".join(delta.text for step in events[2:-1] for delta in step.deltas)

    assert len(asyncio.run(dawdle())) == 900


@pytest.mark.parametrize("prompt", ["say:a", "too long " * 9999], ids=["answered", "refused"])
def test_a_key_may_send_its_next_request_as_soon_as_it_has_the_last_reply(scripted, prompt):
    def order():
        return Order(job(prompt), "m", "", Caller("one at a time", concurrency=1), 9, 60)

    async def one_after_another():
        client = Client(scripted.redis)
        async with client.running(), client.submit(order()) as first:
            with pytest.raises(BusyError):
                await client.submit(order()).__aenter__()
            with suppress(GramwayError):
                while not isinstance(await first.next(), protocol.Finished):
                    pass
            async with client.submit(order()):  # The first is still open.
                pass

    asyncio.run(one_after_another())
