"""What callers and operators see of a separate store that is full or failing."""

import json
import random
import signal
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import openai
import pytest
import redis

from tests.conftest import Stack
from tests.support import batching, processes
from tests.support.collector import Scrape
from tests.support.processes import until
from tests.support.responding import create, streamed

HEADER = "x-gramway-not-stored"
LIMIT = 2_000_000


@pytest.fixture(scope="module")
def running(thinker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    flags = ["--max-store-bytes", str(LIMIT), "--store-folder", folder, "--files", folder / "f"]
    flags += [f"--api-key=sk-{name}" for name in "abc"]
    with (
        processes.redis_server(None, "--dir", folder) as (store, server),
        processes.gateway(thinker.redis, "--store", store, *flags) as (url, gateway),
        closing(redis.Redis.from_url(store)) as keys,
    ):
        callers = {name: Stack(url, gateway, key=f"sk-{name}") for name in "abc"}
        yield SimpleNamespace(keys=keys, server=server, folder=folder, **callers)


@pytest.fixture
def store(running):
    until(lambda: running.a.http.get("/ready").json() == {"status": "ready"}, 20)
    running.keys.flushall()
    return running


def ask(stack, size=0, **fields):
    """`size` is the bytes of a field that the response repeats, and the model doesn't read."""
    padding = random.Random(size).randbytes(size // 2).hex()
    body = {"input": "say:Hi", "metadata": {"padding": padding}} | fields
    return stack.http.post("/v1/responses", json=body)


def fill(stack):
    """Returns the responses that were stored, and the reply that wasn't."""
    kept = []
    while HEADER not in (reply := ask(stack, 100_000)).headers:
        kept.append(reply.json())
        assert len(kept) < 50
    return kept, reply


def used(store):
    return int(store.keys.hget("gramway:ledger-totals", "*") or 0)


@contextmanager
def slots_taken(stack):
    """Other requests wait in the queue, until the block ends or its value is called."""
    with ExitStack() as streams:
        for _ in range(2):
            stream = streams.enter_context(stack.chat("slow:", stream=True, max_tokens=4000))
            next(chunk for chunk in stream if chunk.choices[0].delta.content)
        yield streams.close


@contextmanager
def out_of_memory(store):
    store.keys.config_set("maxmemory", 1)
    try:
        yield
    finally:
        store.keys.config_set("maxmemory", 0)


@contextmanager
def unwritable(store):
    """Redis can't save, since a folder has its file's name."""
    (store.folder / "dump.rdb").mkdir(exist_ok=True)
    store.keys.config_set("save", "9999 1")
    store.keys.bgsave()
    until(lambda: store.keys.info()["rdb_last_bgsave_status"] == "err", 20)
    try:
        yield
    finally:
        store.keys.config_set("save", "")


def test_a_response_is_stored_once_and_a_chain_grows_evenly(store):
    id, sizes = ask(store.a, 113_000).json()["id"], []
    assert used(store) < 113_000
    for _ in range(3):
        sizes.append(used(store))
        for _ in range(8):
            id = ask(store.a, input="say:" + "x" * 40, previous_response_id=id).json()["id"]
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])


def test_at_a_limit_answers_still_come_and_nothing_kept_is_lost(store):
    kept, reply = fill(store.a)
    assert (reply.headers[HEADER], reply.json()["store"]) == ("key_limit", False)
    assert reply.json()["output"][0]["content"][0]["text"] == "Hi"
    assert store.a.http.get(f"/v1/responses/{reply.json()['id']}").status_code == 404
    stream = ask(store.a, 100_000, stream=True, previous_response_id=kept[0]["id"])
    events = [json.loads(line[6:]) for line in stream.text.splitlines() if line[:7] == "data: {"]
    assert stream.headers[HEADER] == "key_limit"
    assert [event["response"]["store"] for event in events if "response" in event] == [False] * 3
    refused = ask(store.a, 100_000, background=True)
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "background")
    assert "--key-store-bytes" in refused.text

    assert len(fill(store.b)[0]) == len(kept)
    assert fill(store.c)[1].headers[HEADER] == "store_limit"
    refused = ask(store.c, 100_000, background=True)
    assert (refused.status_code, "--max-store-bytes" in refused.text) == (503, True)
    until(lambda: Scrape(store.a)("gramway_store_used_bytes") == used(store), 20)
    scrape = Scrape(store.a)
    assert used(store) <= scrape("gramway_store_limit_bytes") == LIMIT
    assert scrape("gramway_store_refusals_total", gramway_cause="store_limit") == 2

    for response in kept:
        assert store.a.http.get(f"/v1/responses/{response['id']}").json() == response
        store.a.openai.responses.delete(response["id"])
    assert ask(store.c, 100_000).json()["store"]


def test_at_a_limit_a_running_batch_keeps_its_results_and_a_refusal_leaves_nothing(store):
    with slots_taken(store.a):
        batch = batching.submit(store.a, [batching.line("one", "say:" + "x" * 80)])
        (owner,) = set(store.keys.hkeys("gramway:ledger-totals")) - {b"*"}
        store.keys.hincrby("gramway:ledger-totals", owner, LIMIT)
        assert batching.current(store.a, batch).status in ("validating", "in_progress")
    (result,), _ = batching.results(store.a, batching.ended(store.a, batch))
    assert batching.said(result) == "x" * 80

    before = batching.stored(store.folder / "f")
    again = {"input_file_id": batch.input_file_id, "endpoint": batching.CHAT}
    assert "--key-store-bytes" in store.a.http.post("/v1/batches", json=again).text
    with pytest.raises(openai.BadRequestError, match="--key-store-bytes"):
        batching.upload(store.a, b"{}")
    assert batching.stored(store.folder / "f") <= before


@pytest.mark.parametrize(("fault", "cause"), [(out_of_memory, "memory"), (unwritable, "disk")])
def test_a_redis_that_takes_no_writes_is_named_and_answers_still_come(store, fault, cause):
    remedy = {"memory": "`maxmemory`", "disk": f"{store.folder}, or move it with --data-dir"}[cause]
    thought = "say:<think>a</think>\n\nHi"
    kept = create(store.a, input=thought, include=["reasoning.encrypted_content"])
    with (
        slots_taken(store.a) as free_the_slots,
        store.a.openai.responses.create(model="", input="say:" + "x" * 80, stream=True) as s,
    ):
        begun = next(s)
        with fault(store):
            free_the_slots()
            *middle, last = s
            assert (begun.response.store, last.response.store) == (True, False)
            assert (last.response.output_text, last.sequence_number) == ("x" * 80, len(middle) + 1)
            assert ask(store.a).headers[HEADER] == cause
            assert not streamed(store.a, input="say:a", previous_response_id=kept.id)[1].store
            assert create(store.a, input=thought, store=False).output[0].encrypted_content
            assert store.a.openai.responses.retrieve(kept.id).to_dict() == kept.to_dict()
            with pytest.raises(openai.InternalServerError) as upload:
                batching.upload(store.a, b"{}")
            ready = until(lambda: store.a.http.get("/ready").json().get("store"), 20)
            for message in (ready, upload.value.message, ask(store.a, background=True).text):
                assert remedy in message
                assert "MISCONF" not in message


def test_a_store_that_is_away_shows_in_ready_and_takes_no_gateway_out_of_service(store):
    http = store.a.http
    assert Scrape(store.a)("gramway_store_up") == 1
    assert http.get("/ready?store=true").status_code == 200
    store.server.send_signal(signal.SIGSTOP)
    try:
        until(lambda: http.get("/ready").raise_for_status().json()["status"] == "degraded", 20)
        strict = http.get("/ready?store=true")
        assert (strict.status_code, "the store's Redis" in strict.text) == (503, True)
        assert Scrape(store.a)("gramway_store_up") == 0
        assert ask(store.a, store=False).is_success
    finally:
        store.server.send_signal(signal.SIGCONT)
    until(lambda: http.get("/ready?store=true").is_success, 20)
