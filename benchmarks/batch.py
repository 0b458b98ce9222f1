"""Run a large batch on scripted workers, or time interactive requests beside one.

python -m benchmarks.batch kills ROWS
python -m benchmarks.batch beside
"""

import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import batching, processes
from tests.support.fleet import Fleet

KILLS = 2  # Of the gateway, and as many of a worker.


def peak(process):
    """The most memory that a process has had, in MB. Only Linux tells."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1000


def kills(fleet, folder, rows):
    """At even steps, a worker or the gateway is killed and replaced."""
    stack, worker = fleet.gateway("--files", folder), fleet.worker(slots=32)
    peaks, began = Counter(), time.monotonic()
    # One token each, since the rows' own cost is not what is measured.
    lines = (batching.line(f"row-{n}", f"say:{n % 10}", max_tokens=1) for n in range(rows))
    batch = batching.submit(stack, lines)

    def wait_for(count):
        while (now := batching.current(stack, batch)).status not in batching.ENDED:
            if now.request_counts.completed >= count:
                break
            time.sleep(0.5)
        parts = {"gateway": stack.process, "worker": worker, "Redis": fleet.server}
        peaks.update({name: max(peak(part) - peaks[name], 0) for name, part in parts.items()})
        return now

    for turn in range(2 * KILLS):
        assert wait_for(rows * (turn + 1) // (2 * KILLS + 2)).status == "in_progress"
        if turn % 2:
            stack.process.kill()
            stack = fleet.gateway("--files", folder)
        else:
            worker.kill()
            worker = fleet.worker(slots=32)
    batch, seconds = wait_for(rows + 1), time.monotonic() - began
    output, errors = batching.results(stack, batch)
    wait_for(rows)  # The download counts toward the peak.
    ids = Counter(result["custom_id"] for result in output + errors)
    assert ids == Counter(f"row-{n}" for n in range(rows))
    assert all(batching.said(result) == result["custom_id"][-1] for result in output)
    failed = Counter(result["error"]["code"] for result in errors)
    print(f"{batch.status} in {seconds:.0f} s: each id once, {len(output)} answers, {dict(failed)}")
    print("Peak memory:", ", ".join(f"{name} {size:.0f} MB" for name, size in peaks.items()))


def beside(fleet, folder):
    """Two slots are kept full by rows of 25 slow tokens, with thousands more to come."""
    log = Path(folder, "log")
    stack, _ = fleet.gateway("--files", folder), fleet.worker(log=log)
    rows = (batching.line(str(n), "slow:", max_tokens=25, seed=n) for n in range(5000))
    batching.submit(stack, rows)
    processes.until(lambda: len(batching.started(log)) > 2)
    before, began = len(batching.started(log)), time.monotonic()
    time.sleep(5)
    row = 2 * (time.monotonic() - began) / (len(batching.started(log)) - before)
    waits, overtaken = [], Counter()
    for _ in range(20):
        time.sleep(random.uniform(0, row))
        began = time.monotonic()
        overtaken[batching.overtakers(stack, log)] += 1
        waits.append(time.monotonic() - began)
    print(f"A row holds its slot for {row:.2f} s")
    print(f"A request takes {statistics.median(waits):.2f} s, and at most {max(waits):.2f} s")
    print(f"Requests, by how many rows started while they waited: {dict(overtaken)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as files, Fleet(forks=False) as running:
        {"kills": kills, "beside": beside}[sys.argv[1]](running, files, *map(int, sys.argv[2:]))
