"""Read drawn receipts with Gramway and with llama-server: python -m benchmarks.images --help"""

import base64
import json
import statistics
import time
from io import BytesIO

import click
import httpx
import psutil

from benchmarks import race
from gramway_llamacpp.resolve import fetch
from tests.support.receipts import SCHEMA, receipt

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FIRST = "Give this receipt's shop and total as JSON."
SECOND = "Which shop is this receipt from, and what is its total? Answer in JSON."
CONTEXT = 2048


def ask(url, seed, question, detail):
    """Seconds, and how many fields were right."""
    picture, truth = receipt(seed)
    picture.save(file := BytesIO(), "PNG")
    image = {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}
    parts = [
        {"type": "image_url", "image_url": image | {"detail": detail}},
        {"type": "text", "text": question},
    ]
    body = {
        "messages": [{"role": "user", "content": parts}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
        "temperature": 0,
        "max_tokens": 80,
    }
    began = time.monotonic()
    reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=900).raise_for_status()
    seconds, choice = time.monotonic() - began, reply.json()["choices"][0]
    found = json.loads(choice["message"]["content"]) if choice["finish_reason"] == "stop" else {}
    return seconds, sum(found.get(name) == value for name, value in truth.items())


def report(name, runs):
    first, second = (statistics.median(run[i][0] for run in runs) for i in range(2))
    right = f"{sum(run[0][1] for run in runs)} of {len(runs) * len(SCHEMA['required'])}"
    print(f"{name:24}{right:>12}{first:12.2f}{second:12.2f}{first / second:8.1f}")


@click.command(context_settings={"show_default": True})
@click.option("--model", default=MODEL)
@click.option("--receipts", default=6)
@click.option("--threads", default=psutil.cpu_count(logical=False), type=click.IntRange(1))
@click.option("--llama-server", "binary", type=click.Path(exists=True), help="Or it is built.")
def main(model, receipts, threads, binary):
    """Both servers load the same two files. Each receipt gets two questions, one after the other.
    The servers take turns, so that a machine whose speed drifts favours neither. The times are
    medians, and the fields are those of the first answer."""
    found, binary = fetch(model, sees=True), binary or race.built_llama_server()
    flags = "--mmproj", found.projector
    with (
        race.gramway(model, 4, threads, (), CONTEXT) as ours,
        race.llama_server(binary, found.path, 4, threads, flags, CONTEXT) as theirs,
    ):
        racers = {
            "Gramway, low detail": (ours, "low"),
            "Gramway": (ours, "high"),
            "llama-server": (theirs, "high"),
        }
        runs = {name: [] for name in racers}
        for seed in range(100, 100 + receipts):
            for name, (url, detail) in racers.items():
                runs[name].append([ask(url, seed, each, detail) for each in (FIRST, SECOND)])
    print(f"{'':24}{'Fields right':>12}{'First, s':>12}{'Second, s':>12}{'Ratio':>8}")
    for name in racers:
        report(name, runs[name])


if __name__ == "__main__":
    main()
