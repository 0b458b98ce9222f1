"""What telemetry costs on the default model: all exported, scraped and logged, against none.

    python -m benchmarks.telemetry [PAIRS]

Two stacks answer each request in turn. One process can be a little quicker than another for all of
its life, so there are several fresh pairs. The collector shares their cores.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path

import msgspec
import psutil

from gramway.backends import DEFAULT_MODEL
from tests.conftest import Stack
from tests.support import processes
from tests.support.collector import collecting

REQUESTS = 48
SCRAPE_EVERY = 12  # Requests, which take about 5 s.
LINES = (files("gramway.cli.bench") / "workloads.jsonl").read_bytes()
ROWS = [row for row in msgspec.json.Decoder().decode_lines(LINES) if row["workload"] == "triage"]


def started(held, env, *flags):
    log = Path(held.enter_context(tempfile.TemporaryDirectory()), "log")
    flags = "--model", DEFAULT_MODEL, "--context", "2048", *flags
    return Stack(*held.enter_context(processes.up(log, *flags, env=os.environ | env)))


def answer(stack, row):
    """Drafts are off, since their lengths depend on timings that each worker takes at its start."""
    fields = {"temperature": 0, "stream": True, "speculation": "jump"}
    reply = stack.post(messages=row["messages"], json_schema=row["schema"], **fields)
    assert reply.text.endswith("data: [DONE]\n\n")


def cpu_beside_the_model(stack):
    """That of the gateway, and of the worker's event loop."""
    parts = {child.cmdline()[-1]: child for child in psutil.Process(stack.process.pid).children()}
    loop = parts["worker"].threads()[0]
    return sum(parts["gateway"].cpu_times()[:2]) + loop.user_time + loop.system_time


def race(on, off):
    """Seconds for each request, with telemetry and without: in all, and of that CPU."""
    for row in ROWS:
        answer(on, row), answer(off, row)
    spent, cpu = [0.0, 0.0], [cpu_beside_the_model(stack) for stack in (on, off)]
    for number, row in enumerate(islice(cycle(ROWS), REQUESTS)):
        for side in (0, 1) if (number + number // len(ROWS)) % 2 else (1, 0):
            began = time.perf_counter()
            answer(stack := (on, off)[side], row)
            if stack is on and number % SCRAPE_EVERY == 0:
                stack.http.get("/metrics").raise_for_status()
            spent[side] += time.perf_counter() - began
    cpu = [cpu_beside_the_model(s) - before for s, before in zip((on, off), cpu, strict=True)]
    return [seconds / REQUESTS for seconds in (*spent, *cpu)]


def main(pairs):
    results = []
    for _ in range(pairs):
        with ExitStack() as held:
            collector = held.enter_context(collecting())
            on = started(held, {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
            off = started(held, {"OTEL_SDK_DISABLED": "true"}, "--log-level", "error")
            results.append(race(on, off))
            assert collector.received
    ratios = [on / off - 1 for on, off, *_ in results]
    error = 2 * statistics.stdev(ratios) / pairs**0.5
    on, off, cpu_on, cpu_off = (1000 * statistics.fmean(c) for c in zip(*results, strict=True))
    print(f"{statistics.fmean(ratios):+.1%} ± {error:.1%} in time: {on:.0f} ms against {off:.0f}")
    print(f"CPU beside the model: {cpu_on:.1f} ms against {cpu_off:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 16)
