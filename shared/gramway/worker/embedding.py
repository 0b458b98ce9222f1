"""Serve an embedding model. The inputs of all open jobs share its passes."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gramway.engine.embedding.inputs import tokens_of
from gramway.engine.embedding.model import Embedder, Vectors
from gramway.engine.embedding.passes import Passes
from gramway.engine.identity import digest
from gramway.engine.tokenizing import described, tokenized
from gramway.errors import Code, GramwayError
from gramway.protocol import (
    Describe,
    Embed,
    Embedded,
    Fingerprint,
    Immediate,
    Job,
    Kind,
    Load,
    Step,
    Tokenize,
    ToolSyntax,
    Usage,
)
from gramway.worker.service import Plan, Publish, Service, wrong_kind


@dataclass(eq=False)
class _Open:
    """A job in progress."""

    inputs: int
    ended: asyncio.Future[None]
    vectors: list[Vectors] = field(default_factory=list)


class EmbeddingService(Service):
    kinds: tuple[Kind, ...] = ("embeddings",)
    sees = False
    proposers: tuple[str, ...] = ()
    tool_syntax: ToolSyntax | None = None

    def __init__(self, model: Embedder) -> None:
        self.slots, self.context = model.slots, model.context
        self.fingerprint = Fingerprint(digest(model.vocabulary.pieces), digest(model.shape))
        self._model, self._passes = model, Passes[_Open](model.slots, model.batch)
        self._work, self._load = asyncio.Event(), Load()

    def prepare(self, job: Job) -> Plan | Immediate:
        model = self._model
        match job:
            case Embed(dimensions=wanted):
                if (wanted or 0) > (most := model.shape.dimensions):
                    message = f"This model's vectors have only {most} dimensions."
                    raise GramwayError(Code.INVALID_REQUEST, message, "dimensions")
                return Plan(partial(self._embed, tokens_of(job, model), wanted or most))
            case Tokenize(str(text)):
                encode = model.vocabulary.encode_markers if job.markers else model.vocabulary.encode
                tokens = encode(text)
                if job.add_special:
                    tokens = [*model.opening, *tokens, *model.closing]
                return tokenized(job, tokens, model.vocabulary)
            case Tokenize(tuple(ids)):
                return tokenized(job, ids, model.vocabulary)
            case Describe():
                return described(model.vocabulary)
        raise wrong_kind(self)

    def capacity(self) -> int:
        return self.slots

    def load(self) -> Load:
        return self._load

    async def serve(self, on_room: Callable[[], None]) -> None:
        # Always the same thread, since OpenMP keeps a pool of threads for each one that has
        # computed.
        thread = ThreadPoolExecutor(1)
        try:
            while True:
                await self._work.wait()
                while taken := self._passes.take():
                    await self._run_pass(thread, taken)
                self._work.clear()
        finally:
            thread.shutdown(wait=False)

    async def _run_pass(
        self, thread: ThreadPoolExecutor, taken: list[tuple[_Open, Sequence[int]]]
    ) -> None:
        jobs, inputs = zip(*taken, strict=True)
        self._load = Load(len(inputs), sum(map(len, inputs)))
        try:
            vectors = await asyncio.wrap_future(thread.submit(self._model.embed, inputs))
        except Exception as error:
            for job in jobs:
                self._passes.drop(job)
                with suppress(asyncio.InvalidStateError):  # It was cancelled, or has failed.
                    job.ended.set_exception(error)
        else:
            for job, vector in zip(jobs, vectors, strict=True):
                job.vectors.append(vector)
                if len(job.vectors) == job.inputs and not job.ended.done():
                    job.ended.set_result(None)
        self._load = Load()

    async def _embed(
        self, inputs: list[Sequence[int]], dimensions: int, publish: Publish, earlier: list[Step]
    ) -> Embedded:
        """Embeddings have no steps, so a worker that takes the job over starts it again."""
        job = _Open(len(inputs), asyncio.get_running_loop().create_future())
        self._passes.add(job, inputs)
        self._work.set()
        try:
            await job.ended
        finally:
            self._passes.drop(job)
        vectors = np.stack(job.vectors)[:, :dimensions]
        if not np.isfinite(vectors).all():
            message = "The model gave a number that is not finite. Try its F32 weights."
            raise GramwayError(Code.INTERNAL_ERROR, message)
        if self._model.shape.normalized:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        rows = tuple(row.tobytes() for row in vectors.astype("<f4"))
        return Embedded(rows, Usage(sum(map(len, inputs)), 0))
