"""Load a fleet of scripted workers on loopback, and check or time what comes of it.

python -m benchmarks.fleet soak|pause|streams|queue|latency
"""

import asyncio
import json
import multiprocessing
import random
import resource
import statistics
import sys
import time
from collections import Counter
from itertools import pairwise

import httpx
import psutil

from gramway.bus.server import Server
from gramway.protocol import Accepted, Delta, Fingerprint, Origin, Started, Step, WorkerInfo
from tests.support import processes
from tests.support.calling import BOTH, FLAT
from tests.support.deciding import TICKET
from tests.support.fleet import Fleet
from tests.support.jobs import job_keys, send

CHAT = "/v1/chat/completions"
KILL_EVERY = 4  # Seconds.


def chat(script, **fields):
    return {"messages": [{"role": "user", "content": script}], **fields}


async def ask(http, url, number):
    """One request of a mix. Returns "valid" or an error's code, and fails on anything else."""
    text = f"{number} añ🐢 " + "".join(random.Random(number).choices("wxyz ", k=12))
    shape = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    typed = json.dumps({"a": text}, ensure_ascii=False)
    path, body, expected = [
        (CHAT, chat(f"slow:say:{text}", stream=True), text),
        (CHAT, chat(f"slow:say:{typed}", stream=True, json_schema=shape), typed),
        (CHAT, chat(f"say:{typed}", json_schema=shape, service_tier="flex"), typed),
        (
            "/v1/responses",
            {"input": BOTH, "tools": FLAT, "store": False},
            '{"on": true}{"level": 2}',
        ),
        ("/v1/systemone", TICKET | {"state": f"say:Answer: billing{number}"}, "billing"),
    ][number % 5]
    reply = await http.post(url + path, json=body)
    lines = [line[6:] for line in reply.text.split("\n") if line.startswith("data: {")]
    *_, last = parts = list(map(json.loads, lines or [reply.text]))
    if last.get("error"):
        return last["error"]["code"]
    if path == CHAT:
        choices = [part["choices"][0] for part in parts]
        found = "".join(c.get("delta", c.get("message")).get("content", "") for c in choices)
        assert choices[-1]["finish_reason"] == "stop"
    elif "output" in last:
        found = "".join(item["arguments"] for item in last["output"])
    else:
        found = last["answers"]["team"]["choice"]
    assert found == expected, (found, expected)
    return "valid"


async def soak(fleet, http, count=2000):
    """Two gateways and three workers, of which the oldest is killed every few seconds."""
    urls = [fleet.gateway().url for _ in range(2)]
    workers, room = [fleet.worker(slots=8) for _ in range(3)], asyncio.Semaphore(32)

    async def kill():
        while True:
            await asyncio.sleep(KILL_EVERY)
            workers[-3].kill()
            workers.append(processes.start_scripted_worker(fleet.url, "m", slots=8))
            fleet.callback(workers[-1].kill)

    async def one(number):
        async with room:
            return await ask(http, urls[number // 5 % 2], number)

    killing = asyncio.create_task(kill())
    outcomes = Counter(await asyncio.gather(*map(one, range(count))))
    killing.cancel()
    await asyncio.sleep(3)
    print(f"{dict(outcomes)}, {len(workers) - 3} kills, keys left: {job_keys(fleet.keys)}")


async def pause(fleet, http):
    """The longest silence in a stream whose worker is killed, with a spare ready."""
    url, worker = fleet.gateway().url, fleet.worker()
    for _ in range(5):
        times, body = [], chat("slow:", stream=True, regex="[a-z]{250}")
        async with http.stream("POST", url + CHAT, json=body) as reply:
            async for _ in reply.aiter_bytes():
                if len(times) == 5:
                    spare = await asyncio.to_thread(fleet.worker)
                    worker.kill()
                    worker, times = spare, [time.perf_counter()] * 6
                times.append(time.perf_counter())
        print(f"{max(b - a for a, b in pairwise(times)):.1f} s")


async def streams(fleet, http, count=1000, seconds=10):
    """One gateway's memory and CPU with many streams, and Redis's for each event.

    The events come from a stand-in for workers, which would otherwise take all of the CPU.
    """
    stack, events = fleet.gateway(), 0
    stand_in = multiprocessing.get_context("spawn").Process(target=emit, args=(fleet.url, count))
    stand_in.start()
    fleet.callback(stand_in.kill)
    processes.until(lambda: stack.http.get("/ready").is_success)

    async def read():
        nonlocal events
        reader, _writer = await connected(stack, chat("Go.", stream=True))
        while data := await reader.read(1 << 16):
            events += data.count(b"data: ")

    readers = [asyncio.create_task(read()) for _ in range(count)]
    while len(fleet.keys.keys("gramway:events:*")) < count or fleet.keys.zcard("gramway:waiting:m"):  # noqa: ASYNC110
        await asyncio.sleep(1)
    before = events, *usage(stack, fleet)
    await asyncio.sleep(seconds)
    relayed, gateway, redis, commands = (
        b - a for a, b in zip(before, (events, *usage(stack, fleet)), strict=True)
    )
    assert not any(reader.done() for reader in readers)
    memory = psutil.Process(stack.process.pid).memory_info().rss
    print(f"{relayed / seconds:.0f} events/s, {memory / 1e6:.0f} MB")
    print(f"An event: {gateway / relayed * 1e6:.0f} us in the gateway")
    print(
        f"An event: {redis / relayed * 1e6:.0f} us and {commands / relayed:.1f} commands in Redis"
    )


def emit(url, slots):
    """A worker with no model, each of whose jobs gains a token ten times a second."""
    origin, marks = Origin("none", "0"), Fingerprint("", "")
    server = Server(url, WorkerInfo("w", "m", origin, marks, "", "", 99, slots, 0, ("chat",), ()))

    async def accept(lease, job):
        await server.publish(lease, Accepted())
        await server.pass_on(lease)

    async def decode(lease, job):
        await server.publish(lease, Started(origin, marks))
        while True:
            await asyncio.sleep(0.1 - time.time() % 0.1)
            server.publish(lease, Step(0, (1,), (False,), (Delta("answer", " word"),)))

    asyncio.run(server.serve(accept, decode, lambda: slots, asyncio.Event(), 0))


async def queue(fleet, http):
    """CPU time for each request, when so many are sent at once to two slots."""
    stack, worker = fleet.gateway(), fleet.worker()

    async def one():
        reader, writer = await connected(stack, chat("say:a"))
        assert b" 200 " in await reader.readline()
        writer.close()

    for count in (100, 100, 1000):
        before = usage(stack, fleet, worker)
        await asyncio.gather(*(one() for _ in range(count)))
        gateway, redis, _, work = (
            (b - a) / count * 1000 for a, b in zip(before, usage(stack, fleet, worker), strict=True)
        )
        print(f"{count:5}: gateway {gateway:.2f} ms, Redis {redis:.2f} ms, worker {work:.2f} ms")


async def latency(fleet, http):
    """From sending a request to its first token, on a model that takes no time."""
    stack, _, times = fleet.gateway(), fleet.worker(), []
    for _ in range(200):
        await asyncio.sleep(0.03)
        start, text = time.perf_counter(), b""
        reader, writer = await connected(stack, chat("say:z", stream=True))
        while b'"content":"z"' not in text:
            text += await reader.read(1 << 16)
        times.append(time.perf_counter() - start)
        writer.close()
    print(f"{statistics.median(times) * 1000:.1f} ms")


async def connected(stack, request):
    """A bare connection, since a thousand of httpx's would take all of the CPU."""
    return await asyncio.open_connection(sock=await asyncio.to_thread(send, stack, request=request))


def usage(stack, fleet, *others):
    def cpu(process):
        return sum(psutil.Process(process.pid).cpu_times()[:2])

    commands = fleet.keys.info()["total_commands_processed"]
    return cpu(stack.process), cpu(fleet.server), commands, *map(cpu, others)


async def main(name):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with Fleet() as fleet:
        async with httpx.AsyncClient(timeout=300) as http:
            await {each.__name__: each for each in (soak, pause, streams, queue, latency)}[name](
                fleet, http
            )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
