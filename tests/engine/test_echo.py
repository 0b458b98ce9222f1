import asyncio
import random

import pytest

from gramway.dispatch import Caller, Order
from gramway.engine.echo import MOST_ROWS
from gramway.protocol import Complete, Finished, Logprob, Sampling, Step
from gramway.worker.local import Local
from gramway.worker.settings import Settings
from gramway_gateway.completions.logprobs import of_prompt
from tests.support.scripted import Scripted

PROMPTS = tuple(tuple(random.Random(seed).choices(range(256), k=400)) for seed in range(3))
JOB = Complete((), Sampling(0), max_tokens=0, top_logprobs=1, prompts=PROMPTS, echo=True)


def echoed(backend):
    async def run():
        local, steps = Local(backend, "m", Settings()), {}
        backend.passes.clear()
        async with local.running(), local.submit(Order(JOB, "m", "", Caller(), 9, 60)) as ticket:
            while not isinstance(event := await ticket.next(), Finished):
                if isinstance(event, Step):
                    steps[event.choice] = event
        return steps

    return asyncio.run(run())


@pytest.mark.parametrize("truncates", [True, False])
def test_a_full_cache_changes_no_logprob_and_a_large_pass_gives_few_rows(truncates):
    roomy = Scripted(slots=3, context=512, batch=2048)
    tight = Scripted(slots=3, context=512, kv_tokens=512, truncates=truncates)
    assert echoed(tight) == echoed(roomy)
    assert tight.fullest <= 512
    assert max(len(chunk.rows) for chunks in roomy.passes for chunk in chunks) == MOST_ROWS


def test_what_the_tokenizer_puts_before_a_text_takes_no_room_in_it():
    entries = [Logprob(piece, -1.0) for piece in (b"<s>", b" Hello", b" world")]
    assert of_prompt(entries, "Hello world").text_offset == [0, 0, 5]
