"""Run jobs through the real engine, with no Redis."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np

from gramway.engine.backend import Chunk
from gramway.engine.preflight import Preflight
from gramway.engine.scheduling.loop import Engine
from gramway.engine.scheduling.prefix_files import PrefixFiles
from gramway.engine.scheduling.prefixes import Prefixes
from gramway.engine.speculation.costs import Costs
from gramway.engine.speculation.speculator import Proposers, Speculator
from gramway.errors import GramwayError
from gramway.protocol import Generate, Sampling, Step, Tool, Tools, Turn
from tests.support.calling import DIM, LOCK
from tests.support.masks import compiler, schema
from tests.support.scripted import THINKING_TEMPLATE, Scripted

CHEAP_DRAFTS = Costs((1, 1.02), {"draft": 0.05, "mtp": 0.05})  # As on a GPU.
TOOLS = Tools((Tool("lock", "", schema(LOCK)), Tool("dim", "", schema(DIM))))
PERSON = schema(
    {
        "properties": {
            "name": {"type": "string", "maxLength": 12},
            "tags": {"items": {"enum": ["a", "b"]}, "maxItems": 3, "type": "array"},
            "ok": {"type": "boolean"},
        },
        "required": ["name", "tags", "ok"],
        "type": "object",
    },
    extra=False,
)


@dataclass
class Answer:
    steps: list = field(default_factory=list)
    error: GramwayError | None = None
    finish: str | None = None
    cached: int = 0
    speculator: Speculator | None = None

    @property
    def text(self):
        return self.joined("answer")

    @property
    def deltas(self):
        return [delta for step in self.steps for delta in step.deltas]

    def joined(self, kind):
        return "".join(delta.text for delta in self.deltas if delta.kind == kind)

    @property
    def calls(self):
        """Each call's name and input."""
        calls = []
        for delta in self.deltas:
            if delta.kind == "call":
                calls.append((delta.text, ""))
            elif delta.kind == "input":
                calls[-1] = calls[-1][0], calls[-1][1] + delta.text
        return calls

    @property
    def confidence(self):
        return [each for step in self.steps for each in step.confidence]

    @property
    def tokens(self):
        return [token for step in self.steps for token in step.tokens]


def job(content="hi", constraint=None, *, seed=0, sampling=None, **fields):
    turns = (Turn("user", content),)
    return Generate(turns, Sampling(seed, **sampling or {}), constraint, **fields)


def thinker(**options):
    backend = Scripted(**options)
    backend.chat_template = THINKING_TEMPLATE
    return backend


def chunk_of(slot, start, tokens, rows):
    """A chunk that wants the logits of its last few tokens."""
    return Chunk(slot, start, tokens, range(len(tokens) - rows, len(tokens)))


def logits_of(backend, chunks):
    """Run a pass, and copy each chunk's rows into an array."""
    return [np.array([row.logits for row in rows]) for rows in backend.forward(chunks)]


def preflight_on(backend, costs=CHEAP_DRAFTS, **drafters):
    proposers = Proposers(costs, backend.capabilities.drafting, drafters)
    return Preflight(backend, compiler(backend.vocabulary), proposers, schema_in_prompt=False)


@contextmanager
def engine_on(backend, max_mask_ms=60_000, prefixes=None):
    """Yields a function that runs jobs' tasks together.

    It returns each job's outcomes, in a dictionary whose order is that in which the jobs ended.
    """
    updates = SimpleQueue()
    prefixes = prefixes or Prefixes(1 << 28)
    engine = Engine(backend, prefixes, max_mask_ms, lambda batch: [updates.put(u) for u in batch])
    (thread := threading.Thread(target=engine.run, daemon=True)).start()

    def complete(*jobs):
        outcomes, ended = {tasks: [] for tasks in jobs}, {}
        for tasks in jobs:
            engine.submit(tasks)
        while len(ended) < len(jobs):
            update = updates.get(timeout=120)
            outcomes[update.job].append(update.outcome)
            if not isinstance(update.outcome, Step):
                ended[update.job] = outcomes[update.job]
        return ended

    yield complete
    engine.stop()
    thread.join()


def run(*rounds, backend=None, max_mask_ms=60_000, prefixes=None, published=(), **speculation):
    """Each round is a job, or a list of jobs that are submitted together."""
    backend, answers = backend or Scripted(), []
    preflight = preflight_on(backend, **speculation)
    with engine_on(backend, max_mask_ms, prefixes) as complete:
        for jobs in rounds:
            prepared = map(preflight.prepare, jobs if isinstance(jobs, list) else [jobs])
            by_tasks = {iter(each.sequences): each.sequences for each in prepared}
            for sequences in by_tasks.values():
                for step in published:
                    sequences[step.choice].published.append(step)
            outcomes = complete(*by_tasks)
            for tasks, sequences in by_tasks.items():
                *steps, error = outcomes[tasks]
                for choice, own in enumerate(sequences):
                    taken = [step for step in steps if step.choice == choice]
                    answers.append(Answer(taken, error, own.finish, own.cached, own.speculator))
    return answers


def on_disk(folder, size=1 << 20, memory=1 << 20, model=Scripted.description):
    return Prefixes(memory, PrefixFiles(folder, size, model))
