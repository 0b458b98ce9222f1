"""The time that `confidence` adds on the default model.

    python -m benchmarks.confidence [ROUNDS]

Each request is sent once untimed, so its prompt is cached and only the writing is timed. Then it
goes without, with, with and without `confidence`, an order that cancels any drift.
"""

import statistics
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import msgspec

from gramway.backends import DEFAULT_MODEL
from tests.conftest import Stack
from tests.support import processes

LINES = (files("gramway.cli.bench") / "workloads.jsonl").read_bytes()
ROWS = [row for row in msgspec.json.Decoder().decode_lines(LINES) if row.get("schema")][::2]


def seconds(stack, row, confidence):
    """Drafts are off, since their lengths depend on earlier requests."""
    fields = {"temperature": 0, "speculation": "jump", "max_tokens": 60, "confidence": confidence}
    began = time.perf_counter()
    stack.post(messages=row["messages"], json_schema=row["schema"], **fields).raise_for_status()
    return time.perf_counter() - began


def ratio(stack, row):
    _, before, first, second, after = (seconds(stack, row, bool(on)) for on in (1, 0, 1, 1, 0))
    return (first + second) / (before + after)


def main(rounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.up(Path(folder, "log"), "--model", DEFAULT_MODEL, "--context", "2048") as parts,
    ):
        stack = Stack(*parts)
        ratios = [ratio(stack, row) for row in ROWS * rounds]
    error = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
    print(f"{statistics.fmean(ratios) - 1:+.1%} ± {error:.1%} in time, over {len(ratios)} requests")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
