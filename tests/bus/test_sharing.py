"""Who goes next, and on which worker."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from gramway.bus import connection
from gramway.protocol import Turn
from gramway.worker.compiles import AT_ONCE
from gramway_gateway.prefixes import prefix_of
from tests.conftest import Stack
from tests.support.batching import started
from tests.support.decoding import job
from tests.support.jobs import decoding, job_keys, send
from tests.support.processes import until

SLOW_TO_COMPILE = {f"p{i}": {"pattern": f"{i}[ab]*a[ab]{{9}}$"} for i in range(300)}


def test_slots_go_round_the_keys(fleet, tmp_path):
    greedy = fleet.gateway("--api-key", "a", "--api-key", "b", key="a")
    modest, replies = Stack(greedy.url, None, key="b"), []
    fleet.worker(slots=1, log=tmp_path / "log")
    with ThreadPoolExecutor(15) as pool, greedy.chat("slow:", stream=True, max_tokens=4000):
        until(lambda: decoding(fleet.keys) == 1)
        for count, stack in enumerate([greedy] * 12 + [modest] * 3, 1):
            replies.append(pool.submit(stack.post, "slow:", max_tokens=3))
            until(lambda count=count: fleet.keys.zcard("gramway:decode:m") == count)
    assert all(reply.result().is_success for reply in replies)
    modest_ids = {reply.result().headers["x-request-id"] for reply in replies[-3:]}
    assert modest_ids < set(started(tmp_path / "log")[1:8])


def test_work_that_needs_no_compile_waits_for_none(fleet):
    stack, _ = fleet.gateway(), fleet.worker()
    known = {"regex": r"\d{2}"}
    stack.chat("say:12", extra=known)
    for number in range(40):
        schema = {"properties": SLOW_TO_COMPILE | {f"n{number}": {}}}
        fleet.enter_context(send(stack, json_schema=schema))
    until(lambda: fleet.keys.zcard("gramway:compile:m") >= 40 - AT_ONCE)
    assert stack.chat("say:hello").choices[0].message.content == "hello"
    assert stack.chat("say:12", extra=known).choices[0].message.content == "12"
    assert fleet.keys.zcard("gramway:compile:m") > 30


def test_a_burst_of_new_constraints_is_all_answered_and_a_backlog_is_prepared_once(fleet, tmp_path):
    stack, _ = fleet.gateway(), fleet.worker(slots=1, log=tmp_path / "log")

    def ask(number):
        return stack.chat("hi", extra={"regex": f"n{number}"}).choices[0].message.content

    with ThreadPoolExecutor(50) as pool, send(stack):
        until(lambda: decoding(fleet.keys) == 1)
        answers = pool.map(ask, range(50))
        until(lambda: fleet.keys.zcard("gramway:decode:m") == 50)
    assert list(answers) == [f"n{number}" for number in range(50)]
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [line["prepared_again"] for line in lines if "prepared_again" in line] == [False] * 51


def test_a_conversation_stays_on_its_worker_but_does_not_wait_long_for_it(fleet):
    stack = fleet.gateway()
    for _ in range(3):
        fleet.worker(slots=1, seconds_per_token=0.005)
    messages = [{"role": "user", "content": "x" * 500 + "say:a"}]

    def turn():
        body = {"messages": messages, "max_tokens": 2}
        usage = stack.http.post("/v1/chat/completions", json=body).json()["usage"]
        messages.extend([{"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}])
        return usage["prompt_tokens_details"]["cached_tokens"]

    def rates():
        workers = fleet.keys.keys("gramway:worker:*")
        return [float(fleet.keys.hget(key, "seconds_per_token")) for key in workers]

    assert turn() == 0
    until(lambda: any(rates()))
    assert min(turn() for _ in range(8)) > 500
    with send(stack, messages=[*messages, {"role": "user", "content": "slow:"}], max_tokens=3000):
        until(lambda: decoding(fleet.keys) == 1)
        assert turn() == 0


def test_a_prefix_is_the_opening_turns_or_the_cache_key_and_belongs_to_its_owner():
    first = job("one")
    later = replace(first, turns=(*first.turns, Turn("assistant", "a"), Turn("user", "two")))
    assert prefix_of(first, "a", None) == prefix_of(later, "a", None) != prefix_of(first, "b", None)
    assert prefix_of(first, "a", None) != prefix_of(job("two"), "a", None)
    assert (
        prefix_of(first, "a", "k") == prefix_of(job("two"), "a", "k") != prefix_of(first, "b", "k")
    )


def test_requests_that_are_too_large_together_wait_outside_redis(fleet):
    stack, _ = fleet.gateway("--max-queue-bytes", "3000"), fleet.worker()
    with send(stack, messages=[{"role": "user", "content": "slow:" + "x" * 2000}]):
        until(lambda: decoding(fleet.keys) == 1)
        assert stack.post("x" * 2000).json()["error"]["code"] == "queue_full"
        assert stack.post("say:a").is_success
    until(lambda: stack.post("x" * 2000, max_tokens=1).is_success)


def test_a_running_request_ends_when_redis_is_full(fleet):
    stack, _ = fleet.gateway("--deadline", "60"), fleet.worker()
    with stack.chat("slow:say:" + "x" * 60, stream=True, extra={"speculation": "off"}) as stream:
        texts = (chunk.choices[0].delta.content or "" for chunk in stream)
        first = next(filter(None, texts))
        fleet.keys.config_set("maxmemory", 1)
        assert stack.post().json()["error"]["code"] == "queue_unavailable"
        assert first + "".join(texts) == "x" * 60


def test_waiting_requests_start_when_redis_is_full(fleet):
    stack, _ = fleet.gateway("--deadline", "60"), fleet.worker(slots=1)
    with stack.chat("slow:", stream=True, max_tokens=4000) as running:
        until(lambda: decoding(fleet.keys) == 1)
        waiting = [stack.chat("say:" + letter * 9, stream=True) for letter in "ab"]
        fleet.keys.config_set("maxmemory", 1)
        assert stack.post().json()["error"]["code"] == "queue_unavailable"
        (events,) = (key for key in fleet.keys.keys("gramway:events:*") if fleet.keys.xlen(key) > 1)
        for _ in range(fleet.keys.xlen(events) + 10):  # Further than it had got.
            next(running)
    texts = ["".join(chunk.choices[0].delta.content or "" for chunk in each) for each in waiting]
    assert texts == ["a" * 9, "b" * 9]
    until(lambda: not job_keys(fleet.keys), 20)


def test_connections_are_closed_after_a_burst(fleet, monkeypatch):
    monkeypatch.setattr(connection, "IDLE", 0.2)
    fleet.start_redis()

    async def burst():
        async with connection.connect(fleet.url) as redis:
            await asyncio.gather(*(redis.blpop(["nothing"], 0.1) for _ in range(40)))
            assert len(fleet.keys.client_list()) > 40
            await asyncio.to_thread(until, lambda: len(fleet.keys.client_list()) < 7, 30)
            assert await redis.ping()

    asyncio.run(burst())
