"""Score a decision's options with an instruct model.

An option's score is its log-probability as the answer given the state, minus the same given an
empty state. That cancels the model's preference for short or common words.

A yes-or-no question ("noul") uses the plain log-probabilities. An empty state is not neutral
between yes and no, since little is true of it.
"""

import threading
from collections import defaultdict
from collections.abc import Generator, Iterator

import numpy as np
from cachetools import LRUCache

from gramway.engine.backend import Backend
from gramway.engine.cancellation import stop_if_cancelled
from gramway.engine.choosing.logprobs import masked_logprobs
from gramway.engine.decisions.policy import Policy, require_room
from gramway.engine.decisions.prompt import EMPTY_STATE, Asking, Prompts, Tokens
from gramway.engine.identity import digest
from gramway.engine.logits import Row
from gramway.engine.prompt.tokens import Prompt
from gramway.engine.scheduling.task import Feed, Task
from gramway.protocol import Decide, Decided, Usage

CACHE_ENTRIES = 200_000  # Log-probabilities in the cache, at about 300 bytes each.

# Answers that share all but their last token: each one's cache key, and that token.
Endings = dict[str, int]


class Scorer:
    """Its methods block, and any thread may call them."""

    def __init__(self, backend: Backend, policy: Policy) -> None:
        self.prompts = Prompts(backend.chat_template, backend.vocabulary, backend.vision)
        self.policy = policy
        self._context = backend.capabilities.context
        self._known: LRUCache[str, float] = LRUCache(CACHE_ENTRIES)
        self._lock = threading.Lock()

    def prepare(self, job: Decide) -> "Scoring":
        self.policy.check(job)
        return Scoring(self, job, min(self._context, job.context or self._context))

    def recall(self, key: str) -> float | None:
        with self._lock:
            return self._known.get(key)

    def remember(self, key: str, logprob: float) -> None:
        with self._lock:
            self._known[key] = logprob


class Scoring:
    """One decision. Run `tasks()` on the engine, and then call `decided()`."""

    def __init__(self, scorer: Scorer, job: Decide, context: int) -> None:
        self._policy, self._job = scorer.policy, job
        self._listed = scorer.policy.lists(job)
        given = scorer.prompts.state(job.state, context, job.images)
        empty = scorer.prompts.state(EMPTY_STATE, context)
        state_length, askings = max(len(given.tokens), len(empty.tokens)), []
        for question, listed in zip(job.questions, self._listed, strict=True):
            stop_if_cancelled()
            askings.append(asking := scorer.prompts.question(question, listed, context))
            longest = state_length + len(asking.tokens) + max(map(len, asking.answers))
            require_room(longest, context, advice=given.advice_on_images)
        relative = [a for a, q in zip(askings, job.questions, strict=True) if q.type != "noul"]
        self.state_tokens = len(given.tokens)
        self._given = _Likelihoods(scorer, job.owner, given, askings)
        self._empty = _Likelihoods(scorer, job.owner, empty, relative)

    def tasks(self) -> Iterator[Task]:
        yield from self._given.tasks()
        yield from self._empty.tasks()

    def decided(self) -> Decided:
        baselines = iter(self._empty.logprobs())
        scores = [
            given if question.type == "noul" else np.subtract(given, next(baselines)).tolist()
            for question, given in zip(self._job.questions, self._given.logprobs(), strict=True)
        ]
        return self._policy.decided(self._job, scores, self._listed, self._given.usage())


class _Likelihoods:
    """The log-probability of each answer to each question, after one state."""

    def __init__(self, scorer: Scorer, owner: str, state: Prompt, askings: list[Asking]) -> None:
        self.owner, self._scorer, self._askings = owner, scorer, askings
        self.state, self.tiles = state
        self._first: Task | None = None
        self._keys: list[list[str]] = []  # By question and option.
        self._found: dict[str, float] = {}
        # Answers that differ only in their last token are read off the same row.
        self._missing: dict[Tokens, dict[Tokens, Endings]] = defaultdict(lambda: defaultdict(dict))
        root = digest([owner, self.state])
        for asking in askings:
            stop_if_cancelled()
            asked = digest([root, asking.tokens])
            self._keys.append([digest([asked, answer]) for answer in asking.answers])
            for key, answer in zip(self._keys[-1], asking.answers, strict=True):
                if (known := scorer.recall(key)) is None:
                    self._missing[asking.tokens][answer[:-1]][key] = answer[-1]
                else:
                    self._found[key] = known

    def tasks(self) -> Iterator[Task]:
        for question, stems in self._missing.items():
            for stem, endings in stems.items():
                task = _ScoreAnswers(self, question, stem, endings)
                self._first = self._first or task
                yield task

    def record(self, key: str, logprob: float) -> None:
        self._found[key] = logprob
        self._scorer.remember(key, logprob)

    def logprobs(self) -> list[list[float]]:
        return [[self._found[key] for key in keys] for keys in self._keys]

    def usage(self) -> Usage:
        asked = sum(len(a.tokens) + sum(map(len, a.answers)) for a in self._askings)
        total = len(self.state) + asked
        return Usage(total, self._first.cached if self._first else total)


class _ScoreAnswers(Task):
    """Score the answers that begin with the same tokens, their `stem`, in one slot."""

    def __init__(
        self, source: _Likelihoods, question: Tokens, stem: Tokens, endings: Endings
    ) -> None:
        super().__init__([*source.state, *question, *stem], source.owner, len(source.state))
        self._source, self._endings, self.tiles = source, endings, source.tiles
        self.first_row -= len(stem)

    def run(self) -> Generator[Feed, list[Row], None]:
        stem = 0.0
        while self.first_row < len(self.tokens):
            for row in (yield Feed()):
                logprobs = masked_logprobs(row, None)
                self.first_row += 1
                if self.first_row < len(self.tokens):
                    stem += float(logprobs[self.tokens[self.first_row]])
        for key, token in self._endings.items():
            self._source.record(key, stem + float(logprobs[token]))
