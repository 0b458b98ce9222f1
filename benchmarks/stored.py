"""Measure Redis's memory for one large stored response, and for a chain of 200 and of 2,000.

python -m benchmarks.stored
"""

import asyncio
import multiprocessing
import random
from contextlib import closing
from functools import partial

import redis

from gramway.bus.server import Handler, Server
from gramway.protocol import (
    Accepted,
    Delta,
    Fingerprint,
    Finished,
    Origin,
    Started,
    Step,
    Usage,
    WorkerInfo,
)
from tests.support import processes
from tests.support.fleet import Fleet

LENGTHS = 200, 2000
WORDS = 32  # In each question and in each answer. A word is 6 bytes, with its space.
LARGE = 113_000  # Bytes of instructions.


def words(seed, count=WORDS):
    """Random letters, which compress far less than real text does."""
    choices = random.Random(seed).choices
    return [" " + "".join(choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(count)]


def answer_without_reading(url):
    """A worker with no model, so that a conversation of any length fits."""
    origin, marks = Origin("none", "0"), Fingerprint("", "")
    info = WorkerInfo("w", "m", origin, marks, "", "", 10**9, 8, 0, ("chat",), ())
    server = Server(url, info)

    async def accept(lease, job):
        await server.publish(lease, Accepted())
        await server.pass_on(lease, "decode")

    async def answer(lease, job):
        server.publish(lease, Started(origin, marks))
        for word in words(f"answer {len(job.turns)}"):
            server.publish(lease, Step(0, (1,), (False,), (Delta("answer", word),)))
        await server.publish(lease, Finished(("stop",), Usage(1, 0, WORDS)))

    handlers = {"preflight": Handler(accept, lambda: 8), "decode": Handler(answer, lambda: 8)}
    asyncio.run(server.serve(handlers, asyncio.Event(), 0))


def ask(stack, seed, **fields):
    body = {"input": "".join(words(seed)), **fields}
    response = stack.http.post("/v1/responses", json=body).raise_for_status().json()
    assert (response["store"], response["status"]) == (True, "completed")
    return response["id"]


def memory(store):
    """Without what comes and goes: connections' buffers, Lua's garbage and the slow log."""
    store.script_flush("SYNC")
    store.client_kill_filter(_type="normal", skipme=True)
    store.slowlog_reset()
    return store.info("memory")["used_memory"]


def report(name, store, empty):
    grown, counted = memory(store) - empty, int(store.hget("gramway:ledger-totals", "*") or 0)
    print(f"{name}: {grown / 1e3:,.0f} kB in Redis, {counted / 1e3:,.0f} kB in the ledger")
    return grown


def main():
    with (
        Fleet(forks=False) as fleet,
        processes.redis_server(None, "--latency-tracking", "no") as (url, _),
    ):
        store = fleet.enter_context(closing(redis.Redis.from_url(url)))
        stack = fleet.gateway("--store", url)
        worker = multiprocessing.get_context("spawn").Process(
            target=answer_without_reading, args=(fleet.url,)
        )
        worker.start()
        fleet.callback(worker.kill)
        processes.until(lambda: stack.http.get("/ready").is_success)
        delete, first = stack.openai.responses.delete, ask(stack, 0)
        delete(ask(stack, 0, previous_response_id=first)), delete(first)  # To warm Redis up.
        measure = partial(report, store=store, empty=memory(store))

        large = ask(stack, 0, instructions="".join(words("large", LARGE // 6)))
        measure(f"A request of {LARGE // 1000} kB")
        delete(large)

        ids, sizes = [None], []
        for length in LENGTHS:
            while len(ids) <= length:
                ids.append(ask(stack, len(ids), previous_response_id=ids[-1]))
            sizes.append(measure(f"A chain of {length}, with {length * WORDS * 12 // 1000} kB"))
        print(f"It grew {sizes[1] / sizes[0]:.1f} times")
        for id in ids[1:]:
            delete(id)
        measure(f"After deleting them, {store.dbsize()} keys")


if __name__ == "__main__":
    main()
