"""How jobs share an embedding model, with one whose vector is an input's first token and length."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest

from gramway.errors import GramwayError
from gramway.protocol import Embed, VectorShape
from gramway.worker.embedding import EmbeddingService
from tests.support.scripted import VOCABULARY


class Counting:
    vocabulary, opening, closing = VOCABULARY, (), ()
    shape = VectorShape(2, "mean", normalized=False)
    slots, context, batch = 4, 16, 16

    def __init__(self):
        self.passes = []

    def embed(self, inputs):
        self.passes.append(firsts := bytes(tokens[0] for tokens in inputs).decode())
        if "!" in firsts:
            raise RuntimeError("scripted failure")
        rows = [[np.nan if own[0] == ord("?") else own[0], len(own)] for own in inputs]
        return np.array(rows, np.float32)


@asynccontextmanager
async def serving(model):
    """Yields a function that starts a job."""
    service = EmbeddingService(model)

    async def run(inputs):
        embedded = await service.prepare(Embed(inputs)).run(None, [])
        return [np.frombuffer(vector, "<f4").tolist() for vector in embedded.vectors]

    task = asyncio.create_task(service.serve(lambda: None))
    yield lambda *inputs: asyncio.create_task(run(inputs))
    task.cancel()


def test_jobs_that_are_open_together_share_passes():
    async def run():
        async with serving(model) as start:
            return await asyncio.gather(start(*"xxxxx"), start("yy"), start("zzz"))

    model = Counting()
    assert asyncio.run(run()) == [[[120, 1]] * 5, [[121, 2]], [[122, 3]]]
    assert model.passes == ["xyzx", "xxx"]


def test_a_job_that_is_cancelled_or_fails_leaves_the_model_to_the_next():
    async def run():
        async with serving(model) as start:
            cancelled = start(*"x" * 1000)
            await start("y")
            cancelled.cancel()
            with pytest.raises(RuntimeError, match="scripted"):
                await start("!", *"w" * 1000)
            broken, sound = start("?"), start("z")
            with pytest.raises(GramwayError, match="not finite"):
                await broken
            return await sound

    model = Counting()
    assert asyncio.run(run()) == [[122, 1]]
    assert len(model.passes) < 10
