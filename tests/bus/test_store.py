"""The stored format and its ledger, on a real Redis under the documented ACL."""

import asyncio
import json
import random
from contextlib import asynccontextmanager, closing

import pytest
import redis

from gramway.bus.catalog import Batches, Files
from gramway.bus.connection import connect
from gramway.bus.ledger import Ledger, StoreFullError
from gramway.bus.logs import PAGE
from gramway.bus.store import Store
from gramway.errors import GramwayError
from tests.support import processes

ACL = "gramway on >word ~gramway:* ~arq:* &gramway:* +@all -@dangerous"
LIFETIME = 500

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def url():
    with processes.redis_server(None, "--user", *ACL.split()) as (url, _):
        yield url


@pytest.fixture
def keys(url):
    with closing(redis.Redis.from_url(url)) as client:
        client.flushall()
        yield client


@asynccontextmanager
async def opened(url, limit=1 << 30, key_limit=1 << 30):
    ledger = Ledger(connect(url.replace("//", "//gramway:word@")), limit, key_limit)
    async with ledger.running():
        yield ledger, Store(ledger, LIFETIME)


async def keep(store, id, after="", events=()):
    assert await store.create(id, f'["{id}"]'.encode(), b"{}", after)
    assert await store.append(id, 0, events, f'"{id} ended"'.encode(), closes=True)


async def until(condition):
    await asyncio.to_thread(processes.until, condition, 20)


def used(keys):
    return int(keys.hget("gramway:ledger-totals", "*") or 0)


def inputs_kept(keys):
    return {key.decode().rpartition(":")[2] for key in keys.keys("gramway:response-input:*")}


@pytest.mark.parametrize("seed", range(3))
async def test_an_input_is_kept_exactly_while_a_response_needs_it(url, keys, seed):
    chance, chains = random.Random(seed), {}  # Of the responses that are not deleted.
    async with opened(url) as (_, store):
        for step in range(200):
            chosen = chance.choice([*chains, ""])
            if step < 100 and chance.random() < 0.65:
                await keep(store, str(step), chosen)
                chains[str(step)] = [*chains.get(chosen, ()), str(step)]
            elif chosen:
                found = [json.loads(items)[0] for items in await store.inputs(chosen)]
                assert found == chains.pop(chosen)
                await store.delete(chosen)
            assert inputs_kept(keys) == {id for chain in chains.values() for id in chain}
            assert all(keys.ttl(key) > 0 for key in keys.keys("*ledger*"))
    assert keys.keys() == []


async def test_a_long_chain_outlives_its_expired_start_and_then_goes_whole(url, keys):
    ids = [str(number) for number in range(PAGE + 5)]
    async with opened(url) as (ledger, store):
        for after, id in zip(["", *ids], ids, strict=False):
            await keep(Store(ledger, 1), id, after)
        await keep(Store(ledger, 86_400 * 9), "last", ids[-1])
        await until(lambda: keys.zcard("gramway:ledger-expiries") == 1)
        assert [json.loads(items)[0] for items in await store.inputs("last")] == [*ids, "last"]
        assert min(map(keys.ttl, keys.keys())) > 86_400 * 9 - 100
        with pytest.raises(GramwayError, match="no stored response"):
            await store.inputs(ids[0])
        await store.delete("last")
        assert keys.keys() == []


async def test_a_response_cannot_follow_one_that_has_gone_or_is_another_keys(url, keys):
    async with opened(url) as (_, store):
        await keep(store, "a")
        assert not await store.of("other").create("b", b"[]", b"{}", "a")
        await store.delete("a")
        assert not await store.create("b", b"[]", b"{}", "a")
        assert keys.keys() == []


async def test_a_reader_misses_no_event_when_they_are_packed_under_it(url, keys):
    events = [json.dumps(f"é\n{number}").encode() for number in range(PAGE * 3)]
    async with opened(url) as (_, store):
        await store.create("a", b"[]", b"{}")
        await store.append("a", 0, events, b"", closes=False)
        reading = store.events_between("a", 2, len(events) - 1)
        first = await anext(reading)
        await store.append("a", len(events), [], b'"ended"', closes=True)
        assert not keys.keys("*-events:*")
        assert [first, *[event async for event in reading]] == events[2:-1]
        found = await store.read("a", "response")
        assert (found.content, found.events) == (b'"ended"', len(events))


async def test_the_ledger_counts_about_what_redis_uses(url, keys):
    def memory():
        keys.script_flush("SYNC")  # It frees Lua's garbage.
        return keys.info("memory")["used_memory"]

    text = random.Random(0).randbytes
    async with opened(url) as (_, store):
        await keep(store, "first")  # Redis allocates for each command when it is first used.
        before = memory()
        for _ in range(500):
            await keep(store.of("0" * 32), f"resp_{text(16).hex()}", "", [text(600).hex().encode()])
        assert 0.8 < used(keys) / (memory() - before) < 1.3


async def test_records_made_at_once_by_two_gateways_stay_within_the_limit(url, keys):
    async with opened(url, 100_000) as (_, one), opened(url, 100_000) as (_, two):
        making = ((one, two)[n % 2].create(str(n), b"[]", b"1" * 2000) for n in range(40))
        outcomes = await asyncio.gather(*making, return_exceptions=True)
    assert {getattr(outcome, "cause", outcome) for outcome in outcomes} == {True, "store_limit"}
    assert 85_000 < used(keys) <= 101_000


async def test_files_and_batches_count_toward_a_keys_limit_until_they_go(url, keys):
    async with opened(url, key_limit=5000) as (ledger, _):
        files, batches = Files(ledger, LIFETIME).of("a"), Batches(ledger, LIFETIME).of("a")
        record = b"1" * 3000
        await files.create("f", b"1", record, 2)
        with pytest.raises(StoreFullError, match="--key-store-bytes"):
            await batches.create("b", b"1", record, 9)
        await files.of("other").create("f", b"1", record, 2)
        await until(lambda: not used(keys))
        await batches.create("b", b"1", record, 9)
        with pytest.raises(StoreFullError, match="--key-store-bytes"):
            await files.create("g", b"1", record, LIFETIME)
        await files.create("g", b"1", record, LIFETIME, limited=False)
        await files.delete("g"), await batches.delete("b")
        assert not keys.keys("*ledger*")
