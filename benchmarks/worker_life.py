"""A real worker over its life: a long prompt across a restart, or its memory over many requests.

python -m benchmarks.worker_life restart|memory
"""

import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from gramway.backends import DEFAULT_MODEL
from tests.conftest import Stack
from tests.support import processes

WORDS = (
    *("pump", "seal", "valve", "shift", "night", "morning", "hall"),
    *("report", "check", "leak", "pressure", "filter", "motor", "belt"),
)


def text(seed, count):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def shape(name, most=1):
    value = {"type": "string", "maxLength": most} if most > 1 else {"type": "boolean"}
    return {"type": "object", "properties": {name: value}, "required": [name]}


def restart(folder):
    for seed in range(3):
        for name in ("cold", "restarted"):
            flags = "--model", DEFAULT_MODEL, "--prefix-cache-dir", folder / "prefixes"
            with processes.up(folder / "log", *flags) as (url, child):
                start = time.perf_counter()
                reply = Stack(url, child).chat(text(seed, 1470), extra={"json_schema": shape(name)})
                seconds, usage = time.perf_counter() - start, reply.usage
                cached = f"{usage.prompt_tokens_details.cached_tokens} of {usage.prompt_tokens}"
                print(f"{name:10} {seconds:6.2f} s, {cached} cached", flush=True)


def memory(folder):
    """Every request has a schema of its own, and one in twenty a prompt that is worth saving."""
    with (
        processes.up(folder / "log", "--threads", "1") as (url, child),
        ThreadPoolExecutor(4) as pool,
    ):
        stack = Stack(url, child)
        (worker,) = (p for p in psutil.Process(child.pid).children() if p.cmdline()[-1] == "worker")

        def ask(number):
            prompt = text(number, 4 if number % 20 else 200)
            schema = shape(f"f{number}", 2 + number % 50)
            stack.chat(prompt, max_tokens=10, extra={"json_schema": schema})

        for done in range(0, 2001, 250):
            list(pool.map(ask, range(max(done - 250, 0), done)))
            own, *others = (p.memory_info().rss / 1e6 for p in (worker, *worker.children()))
            sizes = f"{own:.0f} MB, and {sum(others):.0f} in its children"
            print(f"{done:5} requests: {sizes}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        {"restart": restart, "memory": memory}[sys.argv[1]](Path(temporary))
