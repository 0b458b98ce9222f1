"""Connections to a Redis that is far away, or silent."""

import asyncio
import signal

import pytest

from gramway.bus import connection
from gramway.bus.client import Client
from gramway.dispatch import Caller, Order
from gramway.errors import GramwayError
from tests.support.decoding import job
from tests.support.processes import until


async def copy(reader, writer):
    while data := await reader.read(4096):
        writer.write(data)
    writer.close()


def test_a_burst_connects_all_at_once(fleet, tmp_path):
    """The link here answers nobody until everyone has connected."""
    fleet.start_redis()
    everyone = asyncio.Barrier(20)

    async def link(reader, writer):
        await everyone.wait()
        answers, commands = await asyncio.open_unix_connection(fleet.url.removeprefix("unix://"))
        await asyncio.gather(copy(reader, commands), copy(answers, writer))

    async def burst():
        async with await asyncio.start_unix_server(link, tmp_path / "link"):
            redis = connection.connect(f"unix://{tmp_path}/link")
            assert await asyncio.gather(*(redis.ping() for _ in range(20))) == [True] * 20
            await redis.connection_pool.disconnect()

    asyncio.run(burst())


def test_a_new_gateway_submits_no_job_before_it_has_subscribed(fleet, tmp_path):
    """A worker would take that gateway for dead, and set its job aside."""
    fleet.start_redis()

    async def link(reader, writer):
        answers, commands = await asyncio.open_unix_connection(fleet.url.removeprefix("unix://"))
        answering = asyncio.create_task(copy(answers, writer))
        while data := await reader.read(4096):
            if b"SUBSCRIBE" in data:
                await asyncio.sleep(0.3)
            commands.write(data)
        commands.close()
        await answering

    async def submit_at_once():
        async with await asyncio.start_unix_server(link, tmp_path / "link"):
            client = Client(f"unix://{tmp_path}/link", worker_wait=60)
            order = Order(job("hi"), "m", "", Caller(), 9, 60)
            async with client.running(), client.submit(order):
                assert fleet.keys.pubsub_channels("gramway:gateway:*")

    asyncio.run(submit_at_once())


def test_a_redis_user_that_may_not_use_channels_is_told_so(fleet):
    fleet.start_redis(None, "--user", "default", "on", "nopass", "~*", "resetchannels", "+@all")

    async def submit():
        client = Client(fleet.url)
        async with client.running():
            with pytest.raises(GramwayError, match=r"permissions to access .*channel"):
                await client.submit(Order(job("hi"), "m", "", Caller(), 9, 60)).__aenter__()

    asyncio.run(submit())


@pytest.mark.parametrize("then", ["get", "execute", "reset"])
def test_a_transaction_on_a_silent_redis_ends_and_returns_its_connection(fleet, monkeypatch, then):
    fleet.start_redis()

    async def transact(redis):
        async with redis.pipeline() as pipeline:
            await pipeline.watch("key")
            monkeypatch.setattr(connection, "TIMEOUT", 0.1)
            fleet.server.send_signal(signal.SIGSTOP)
            if then == "get":
                await pipeline.get("key")
            elif then == "execute":
                pipeline.multi()
                await pipeline.get("key").execute()

    async def run():
        redis = connection.connect(fleet.url)
        done, _ = await asyncio.wait([asyncio.create_task(transact(redis))], timeout=10)
        fleet.server.send_signal(signal.SIGCONT)
        assert isinstance(done.pop().exception(), TimeoutError)
        assert not redis.connection_pool._in_use_connections

    asyncio.run(run())


def test_a_dropped_subscription_is_made_again_with_no_pause(fleet, monkeypatch):
    monkeypatch.setattr(connection, "RETRY", 1)
    fleet.start_redis()

    async def run():
        redis, changes = connection.connect(fleet.url), asyncio.Queue()
        task = asyncio.create_task(connection.listen(redis, "news", print, changes.put_nowait))
        assert await changes.get()
        await asyncio.sleep(connection.RETRY)
        fleet.keys.client_kill_filter(_type="pubsub")
        async with asyncio.timeout(connection.RETRY):
            assert [await changes.get(), await changes.get()] == [False, True]
        task.cancel()

    asyncio.run(run())


def test_a_command_is_sent_again_if_its_connection_is_dropped(fleet):
    fleet.start_redis()

    async def run():
        async with connection.connect(fleet.url) as redis:
            popping = asyncio.create_task(redis.blpop(["list"]))
            blocked = await asyncio.to_thread(
                until, lambda: [each for each in fleet.keys.client_list() if each["cmd"] == "blpop"]
            )
            fleet.keys.client_kill_filter(_id=blocked[0]["id"])
            fleet.keys.rpush("list", "a")
            assert await popping == (b"list", b"a")

    asyncio.run(run())
