"""Queueing, leaving and dying, with real processes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import redis
from click.testing import CliRunner

from gramway import protocol
from gramway.bus.connection import connect
from gramway.bus.presence import Presence
from gramway.bus.records import Records
from gramway.cli import main
from gramway.dispatch import Caller, Order
from gramway.errors import GramwayError
from tests.support.jobs import decoding, job_keys, send
from tests.support.processes import until


@pytest.fixture
def store(scripted):
    with closing(redis.Redis.from_url(scripted.redis)) as client:
        until(lambda: not job_keys(client), 20)
        yield client
        until(lambda: not job_keys(client), 20)


@pytest.mark.parametrize("stream", [False, True])
def test_leaving_frees_the_slots(scripted, store, stream):
    with send(scripted, stream=stream), send(scripted, stream=stream):
        until(lambda: decoding(store) == 2)
    # Had they gone on, they would hold both slots for 80 s.
    assert scripted.chat("say:next", timeout=30).choices[0].message.content == "next"


@pytest.mark.parametrize("stream", [False, True])
def test_a_job_waits_for_room_and_is_dropped_if_its_client_leaves(scripted, store, stream):
    with send(scripted, n=2):
        until(lambda: decoding(store) == 1)
        with send(scripted, stream=stream):
            until(lambda: store.zcard("gramway:decode:m") == 1)
            assert decoding(store) == 1
        until(lambda: not store.exists("gramway:decode:m"), 10)
        assert len(store.keys("gramway:job:*")) == 1


def test_refusals_and_checks_need_no_slot(scripted, store):
    with send(scripted), send(scripted), ExitStack() as streams:
        until(lambda: decoding(store) == 2)
        assert scripted.post(stream=True, grammar="root ::= (").status_code == 400
        assert scripted.post("x" * 5000, stream=True).status_code == 400
        assert scripted.http.post("/v1/constraints/check", json={"regex": "a"}).is_success
        queued = streams.enter_context(scripted.chat("say:later", stream=True))
        assert next(queued).choices[0].delta.role == "assistant"
        assert decoding(store) == 2


def test_many_more_requests_than_slots_all_get_their_own_answer(scripted, store):
    with ThreadPoolExecutor(40) as pool:
        replies = pool.map(lambda n: scripted.chat(f"say:{n}", stream=False), range(160))
        assert [reply.choices[0].message.content for reply in replies] == list(map(str, range(160)))


def test_a_stream_flows_while_other_constraints_compile(scripted, store):
    heavy = {"properties": {f"p{i}": {"pattern": f"{i}[ab]*a[ab]{{9}}$"} for i in range(300)}}
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(scripted.post, json_schema=heavy)
        until(lambda: store.keys("gramway:job:*"))
        assert scripted.chat("say:12", extra={"regex": r"\d{2}"}).choices[0].message.content == "12"
        assert not refused.done()
        assert refused.result().json()["error"]["code"] == "constraint_too_complex"


def test_a_job_that_waits_for_room_is_held_by_no_worker_and_every_key_expires(scripted, store):
    async def hand_over():
        async with connect(scripted.redis) as client:
            records, job = Records(client, Presence(client, "c")), protocol.Describe()
            await records.create(Order(job, "x", "", Caller("o", rate=60), 9, 9, id="j"), b"job")
            lease = await records.claim(store.hget("gramway:job:j", "entry").decode(), "w")
            await records.append([(lease, 1, protocol.Accepted())])
            assert await records.keep(["j"]) == [("held", 1, 0)]
            await records.pass_on(lease, "decode", 0, 0)
            entry = store.hget("gramway:job:j", "entry")
            assert await records.keep(["j"]) == [("queued", 1, 0)]
            store.delete("gramway:decode:x")  # As when a claim fails.
            assert await records.keep(["j"]) == [("queued", 1, 0)]
            assert store.zcard("gramway:decode:x") == 1
            store.delete(b"arq:job:" + entry)
            assert [key for key in store.keys() if store.ttl(key) == -1] == []  # noqa: SIM118
            assert await records.append([(lease, 2, protocol.Accepted())]) == [False]
            await records.withdraw("j")
            await records.hand_over(lease)  # Nobody waits for it now.
            assert set(job_keys(store)) <= {b"gramway:rate:o", b"gramway:decode:x:turns:0:o"}

    asyncio.run(hand_over())


def test_a_message_of_another_version_is_refused_and_such_a_worker_is_not_listed(scripted, store):
    data = bytes([protocol.VERSION + 1]) + protocol.encode(protocol.Accepted())[1:]
    with pytest.raises(GramwayError, match="protocol version"):
        protocol.decode(data, protocol.EVENTS)
    store.hset("gramway:worker:later", mapping={"info": data, "model": "later"})
    store.sadd("gramway:workers", "gramway:worker:later")
    assert [model.id for model in scripted.openai.models.list()] == ["m"]
    store.delete("gramway:worker:later")


def test_status_shows_slots_and_queues(scripted, store):
    def lines():
        output = CliRunner().invoke(main, ["status", "--url", scripted.url]).output
        return [line.split() for line in output.splitlines()]

    with send(scripted), send(scripted), send(scripted):
        until(lambda: ["m", "1", "2", "2", "1"] in [row[:5] for row in lines()], 20)
        assert ["m", "scripted", "0123456789abcdef", "CPU", "2/2"] in [row[1:] for row in lines()]
