"""Time a plain chat on the real engine: alone, and beside a burst of schemas that compile slowly.

python -m benchmarks.crowding [SCHEMAS [FLAG...]]

The flags are passed to `gramway up`.
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.conftest import Stack
from tests.support import processes

NUMBERS = 300
PAUSE = 0.5  # Seconds between two chats.


def heavy(seed):
    """Each seed gives other bounds, so no compile is cached."""
    properties = {
        f"f{n}": {"type": "number", "minimum": seed + n + 0.125, "maximum": 1000 * n + seed + 77.5}
        for n in range(NUMBERS)
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


def timed_chat(stack):
    time.sleep(PAUSE)
    start = time.perf_counter()
    stack.chat("Say hello", temperature=0, max_tokens=8)
    return time.perf_counter() - start


def ask_heavy(stack, seed):
    body = {"messages": [{"role": "user", "content": "Fill this in."}], "max_tokens": 8}
    body["json_schema"] = heavy(seed)
    reply = stack.http.post("/v1/chat/completions", json=body, timeout=None)
    return "answered" if reply.is_success else reply.json()["error"]["code"]


def show(name, times, alone):
    median, worst = statistics.median(times), max(times)
    print(
        f"{name:7} {len(times):3} chats: median {median:.3f} s ({median / alone:.1f}x), "
        f"slowest {worst:.3f} s ({worst / alone:.1f}x)",
        flush=True,
    )


def main(folder, count="40", *flags):
    with processes.up(folder / "log", *flags) as (url, child):
        stack = Stack(url, child)
        timed_chat(stack)  # So that every timed one finds its prompt cached.
        quiet = [timed_chat(stack) for _ in range(9)]
        show("alone", quiet, alone := statistics.median(quiet))
        start, outcome = time.perf_counter(), ask_heavy(stack, -1)
        print(f"one schema alone in {time.perf_counter() - start:.1f} s: {outcome}", flush=True)
        with ThreadPoolExecutor(int(count)) as pool:
            start, crowded = time.perf_counter(), []
            burst = [pool.submit(ask_heavy, stack, seed) for seed in range(int(count))]
            while not all(each.done() for each in burst):
                crowded.append(timed_chat(stack))
        show("crowded", crowded, alone)
        outcomes = dict(Counter(each.result() for each in burst))
        print(f"{count} schemas in {time.perf_counter() - start:.0f} s: {outcomes}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
