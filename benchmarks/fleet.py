"""Load a fleet of scripted workers on loopback, and check or time what comes of it.

python -m benchmarks.fleet pause|conversations|streams|events|queue|latency
"""

import asyncio
import multiprocessing
import random
import resource
import statistics
import sys
import time
from itertools import pairwise

import httpx
import psutil
import uvloop

from gramway.bus.server import Handler, Server
from gramway.protocol import Accepted, Delta, Fingerprint, Origin, Started, Step, WorkerInfo
from tests.support import processes
from tests.support.fleet import Fleet
from tests.support.jobs import send

CHAT = "/v1/chat/completions"


def chat(script, **fields):
    return {"messages": [{"role": "user", "content": script}], **fields}


async def pause(fleet, http):
    """The longest silence in a stream whose worker is killed, with a spare ready."""
    url, worker = fleet.gateway().url, fleet.worker()
    for _ in range(10):
        times, body = [], chat("slow:", stream=True, regex="[a-z]{250}")
        async with http.stream("POST", url + CHAT, json=body) as reply:
            async for _ in reply.aiter_bytes():
                if len(times) == 5:
                    spare = await asyncio.to_thread(fleet.worker)
                    worker.kill()
                    worker, times = spare, [time.perf_counter()] * 6
                times.append(time.perf_counter())
        print(f"{max(b - a for a, b in pairwise(times)):.2f} s")


async def conversations(fleet, http, count=20, turns=10):
    """The share of later turns' prompts that is cached, on four workers that read 1,000 tokens/s.

    Also the longest wait for a slot while some worker had room, against the wait that is allowed.
    """
    url, rate = fleet.gateway().url, 0.001
    for _ in range(4):
        fleet.worker(slots=4, seconds_per_token=rate)
    prompt = cached = 0

    async def converse(number):
        nonlocal prompt, cached
        words, messages = random.Random(number), []
        for turn in range(turns):
            await asyncio.sleep(words.uniform(0, 2))  # Its user thinks.
            text = "".join(words.choices("qwxyz ", k=100 if turn else 1000))
            messages.append({"role": "user", "content": f"{text} say:Yes, {turn}."})
            reply = (await http.post(url + CHAT, json={"messages": messages})).json()
            messages.append(reply["choices"][0]["message"])
            prompt += reply["usage"]["prompt_tokens"] * bool(turn)
            cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"] * bool(turn)

    talking, overdue = asyncio.gather(*map(converse, range(count))), [0]
    while not talking.done():
        await asyncio.sleep(0.02)
        overdue += [await asyncio.to_thread(longest_overdue, fleet.keys, slots=4 * 4)]
    await talking
    print(f"{cached / prompt:.1%} of later turns' prompt tokens were cached")
    print(f"Beside a free slot, a job waited at most {max(overdue)} ms past its preference")


def longest_overdue(keys, slots):
    """Milliseconds for which a job has been free for any worker to take, while one has room."""
    with keys.pipeline() as now:
        queued, (seconds, micros) = now.zrange("gramway:decode:m", 0, -1).time().execute()
    if len(keys.keys("gramway:job:*")) - len(queued) >= slots:
        return 0
    until = [int(entry.split(b":")[3]) for entry in queued]
    return max((seconds * 1000 + micros // 1000 - each for each in until), default=0)


async def streams(fleet, http, count=10_000, gap=2, seconds=10):
    """One gateway's memory and CPU with many streams, and Redis's for each event.

    The events come from a stand-in for workers, which would otherwise take all of the CPU.
    """
    stack, received = fleet.gateway("--max-queue", str(count)), 0
    spawning = multiprocessing.get_context("spawn")
    stand_in = spawning.Process(target=emit, args=(fleet.url, count, gap))
    stand_in.start()
    fleet.callback(stand_in.kill)
    processes.until(lambda: stack.http.get("/ready").is_success)

    async def read():
        nonlocal received
        reader, _writer = await connected(stack, chat("Go.", stream=True))
        while data := await reader.read(1 << 16):
            received += data.count(b"data: ")

    readers = []
    for _ in range(count):  # A few hundred a second, as they would come.
        readers.append(asyncio.create_task(read()))
        await asyncio.sleep(0.004)
    while len(fleet.keys.keys("gramway:events:*")) < count or fleet.keys.zcard("gramway:waiting:m"):  # noqa: ASYNC110
        await asyncio.sleep(1)
    before = received, *usage(stack, fleet)
    await asyncio.sleep(seconds)
    relayed, gateway, redis, commands = (
        b - a for a, b in zip(before, (received, *usage(stack, fleet)), strict=True)
    )
    assert not any(reader.done() for reader in readers)
    memory = psutil.Process(stack.process.pid).memory_info().rss
    print(f"{relayed / seconds:.0f} events/s, {memory / 1e6:.0f} MB")
    print(f"An event: {gateway / relayed * 1e6:.0f} us in the gateway")
    print(
        f"An event: {redis / relayed * 1e6:.0f} us and {commands / relayed:.1f} commands in Redis"
    )
    began = time.monotonic()
    stack.process.terminate()
    await asyncio.gather(*readers)
    print(f"On SIGTERM, all streams ended in {time.monotonic() - began:.1f} s")


async def events(fleet, http):
    """The same with fewer and faster streams, so that events are most of Redis's work."""
    await streams(fleet, http, count=1000, gap=0.1)


def emit(url, slots, gap):
    """A worker with no model, each of whose jobs gains a token every `gap` seconds."""
    origin, marks = Origin("none", "0"), Fingerprint("", "")
    server = Server(url, WorkerInfo("w", "m", origin, marks, "", "", 99, slots, 0, ("chat",), ()))

    async def accept(lease, job):
        await server.publish(lease, Accepted())
        await server.pass_on(lease, "decode")

    async def decode(lease, job):
        await server.publish(lease, Started(origin, marks))
        await asyncio.sleep(random.uniform(0, gap))
        while True:
            await asyncio.sleep(gap)
            server.publish(lease, Step(0, (1,), (False,), (Delta("answer", " word"),)))

    handlers = {"preflight": Handler(accept, lambda: 32), "decode": Handler(decode, lambda: slots)}
    uvloop.run(server.serve(handlers, asyncio.Event(), 0))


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
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 32_768), most))
    with Fleet(forks=False) as fleet:
        async with httpx.AsyncClient(timeout=300) as http:
            measures = pause, conversations, streams, events, queue, latency
            await {each.__name__: each for each in measures}[name](fleet, http)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
