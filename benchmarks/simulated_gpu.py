"""Structured answers a second through the whole stack, on a stand-in for a GPU.

    python -m benchmarks.simulated_gpu [SPECULATION...]

The stand-in recites the default model's real answers to requests that all differ. Each run has a
new worker, which has no earlier answers to recall. The baseline is computed: a server that needs no
time of its own, writes one token a pass for each client, and finds the same prefixes in its cache.
"""

import multiprocessing
import statistics
import sys
from contextlib import contextmanager

import httpx

from benchmarks import clients
from benchmarks.stand_in import PASS, TOKEN, StandIn, question, recorded
from gramway.backends import DEFAULT_MODEL
from gramway.cli.signals import until_signal
from gramway.worker import Settings, Worker
from gramway_llamacpp.model import Model
from gramway_llamacpp.resolve import resolve
from tests.support import processes


def serve(redis, slots, answers):
    vocabulary = Model(resolve(DEFAULT_MODEL), vocabulary_only=True).vocabulary()
    until_signal(Worker(StandIn(vocabulary, slots, answers), redis, "stand-in", Settings()).run)


@contextmanager
def stack(slots, answers):
    with processes.redis_server() as (redis, _), processes.gateway(redis) as (url, _):
        spawning = multiprocessing.get_context("spawn")
        (worker := spawning.Process(target=serve, args=(redis, slots, answers))).start()
        try:
            processes.until(lambda: httpx.get(f"{url}/v1/models").json()["data"])
            yield url
        finally:
            worker.terminate()
            worker.join()


def baseline_seconds(usage, at_once):
    """One answer's part of the passes."""
    unread = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    tokens = usage["completion_tokens"]
    return tokens * PASS / at_once + (unread + tokens - 1) * TOKEN


def rates(answers, at_once, speculation):
    """Answers a second, Gramway's and the baseline's, while all the clients are busy."""
    bodies = [body | {"speculation": speculation} for body, _ in answers]
    with stack(max(at_once, 4), answers) as url:
        done = clients.keep_open(url, bodies, at_once)
    texts = {question(body): text for body, text in answers}
    assert all(each.text == texts[question(each.body)] for each in done)
    # The first answers include compiling the schemas, and the last have fewer beside them.
    before, *counted = done[at_once + 2 : len(done) - at_once]
    baseline = sum(baseline_seconds(each.usage, at_once) for each in counted)
    return len(counted) / (counted[-1].ended - before.ended), len(counted) / baseline


def main(*modes):
    answers = recorded()
    for speculation in modes or ["auto"]:
        for at_once in (1, 16):
            runs = [rates(answers, at_once, speculation) for _ in range(3)]
            ours, baseline = map(statistics.median, zip(*runs, strict=True))
            figures = f"{ours:5.1f} a second against {baseline:5.1f}: {ours / baseline:.2f} times"
            print(f"{speculation:7}{at_once:3} at once: {figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
