"""Send many requests while workers die and freeze and gateways restart, and check every answer.

python -m benchmarks.soak [COUNT]
"""

import asyncio
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import closing
from itertools import count

import psutil
import uvloop

from benchmarks.fleet import CHAT, chat
from tests.support import processes
from tests.support.calling import BOTH, FLAT
from tests.support.deciding import REFUND
from tests.support.fleet import Fleet
from tests.support.jobs import job_keys

AT_ONCE, SLOTS = 64, 32
FAULT_EVERY, FROZEN_FOR, RESTART_EVERY = 6, 5, 60  # Seconds.
SHAPE = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}


def request(number):
    """One of a mix: its path, its body and the right answer. A "slow:" one takes half a second."""
    text = f"{number % 1000}ñ🐢"
    typed = json.dumps({"a": text}, ensure_ascii=False)
    decision = {"state": f"{number} say:Answer: Yes", "questions": {"q": REFUND}}
    calls = {"input": BOTH, "tools": FLAT, "store": False}
    mix = [
        *[(CHAT, chat(f"say:{text}", stream=True), text)] * 20,
        *[(CHAT, chat(f"say:{text}"), text)] * 15,
        *[("/v1/systemone", decision, True)] * 8,
        *[(CHAT, chat(f"say:{typed}", json_schema=SHAPE, service_tier="flex"), typed)] * 4,
        *[(CHAT, chat(f"slow:say:{typed}", stream=True, json_schema=SHAPE), typed)] * 2,
        ("/v1/responses", calls, '{"on": true}{"level": 2}'),
    ]
    return random.Random(number).choice(mix)


async def post(port, path, body):
    """In HTTP/1.0, which needs no parser. httpx would take much of the CPU."""
    data = json.dumps(body).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        head = f"POST {path} HTTP/1.0\r\nhost: x\r\ncontent-length: {len(data)}\r\n\r\n"
        writer.write(head.encode() + data)
        if not (reply := await reader.read()):
            raise ConnectionResetError  # The gateway closed its port before it took this one.
    return reply.partition(b"\r\n\r\n")[2].decode(errors="ignore")


def outcome(path, reply, expected):
    """Returns "valid", "wrong" or an error's message."""
    lines = [line[6:] for line in reply.split("\n") if line.startswith("data: {")]
    *_, last = parts = list(map(json.loads, lines or [reply]))
    if last.get("error"):
        return last["error"]["message"]
    if path == CHAT:
        choices = [part["choices"][0] for part in parts]
        found = "".join(c.get("delta", c.get("message")).get("content", "") for c in choices)
        found = choices[-1]["finish_reason"] == "stop" and found
    elif "output" in last:
        found = "".join(item["arguments"] for item in last["output"])
    else:
        found = last["answers"]["q"]["noul"] > 0.5
    return "valid" if found == expected else "wrong"


class Soak:
    """Two gateways and four workers. One of each is spared, to show whether its memory grows."""

    def __init__(self, fleet):
        self.fleet, self.faults, self.outcomes = fleet, Counter(), Counter()
        self.gateways = [self.gateway() for _ in range(2)]
        self.workers = [fleet.worker(slots=SLOTS) for _ in range(4)]

    def gateway(self):
        return self.fleet.gateway("--drain-seconds", "20")

    async def harm_workers(self):
        choices = random.Random(0)
        while True:
            await asyncio.sleep(FAULT_EVERY)
            victim = self.workers.pop(1)
            self.faults[fault := choices.choice(["killed", "frozen"])] += 1
            if fault == "killed":
                victim.kill()
                victim = processes.start_scripted_worker(self.fleet.url, "m", slots=SLOTS)
                self.fleet.callback(victim.kill)
            else:
                os.kill(victim.pid, signal.SIGSTOP)
                asyncio.get_running_loop().call_later(
                    FROZEN_FOR, os.kill, victim.pid, signal.SIGCONT
                )
            self.workers.append(victim)

    async def restart_gateways(self):
        while True:
            await asyncio.sleep(RESTART_EVERY)
            self.faults["restarted"] += 1
            self.gateways[1].process.terminate()
            self.gateways[1] = await asyncio.to_thread(self.gateway)

    async def ask(self, number):
        """As a load balancer would, it tries the other gateway if one takes no connection."""
        path, body, expected = request(number)
        ports = [int(each.url.rpartition(":")[2]) for each in self.gateways]
        try:
            reply = await post(ports[number % 2], path, body)
        except ConnectionError:
            self.faults["sent to the other gateway"] += 1
            reply = await post(ports[0], path, body)
        self.outcomes[outcome(path, reply, expected)] += 1

    def report(self, began):
        spared = self.gateways[0].process, self.workers[0], self.fleet.server
        sizes = (psutil.Process(each.pid).memory_info().rss / 1e6 for each in spared)
        memory = "gateway {:.0f}, worker {:.0f}, Redis {:.0f} MB".format(*sizes)
        print(f"{time.monotonic() - began:5.0f} s  {dict(self.outcomes)}  {memory}", flush=True)

    async def run(self, total):
        numbers, began = count(), time.monotonic()

        async def client():
            while (number := next(numbers)) < total:
                await self.ask(number)
                if self.outcomes.total() % (total // 10) == 0:
                    self.report(began)

        async with asyncio.TaskGroup() as group:
            harm = [
                group.create_task(each()) for each in (self.harm_workers, self.restart_gateways)
            ]
            await asyncio.gather(*(client() for _ in range(AT_ONCE)))
            for task in harm:
                task.cancel()
        await asyncio.sleep(FROZEN_FOR + 1)
        print(f"{dict(self.faults)}. Keys left: {job_keys(self.fleet.keys)}")


if __name__ == "__main__":
    with Fleet(forks=False) as running:
        uvloop.run(Soak(running).run(int(sys.argv[1]) if sys.argv[1:] else 100_000))
