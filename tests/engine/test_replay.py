"""A reply goes on from any of its steps as if nothing had happened."""

import pytest

from gramway.protocol import Regex
from tests.support.calling import BOTH
from tests.support.decoding import PERSON, TOOLS, Answer, job, run, thinker


@pytest.mark.parametrize(
    "asked",
    [
        job("say:añ🐢 alpha be ta g ta ga", stop=("ta ga",)),
        job("say:alpha be", stop=("beta",)),
        job("say:ab;cd;ef", Regex("[a-z]+;[a-z]+(;.*)?"), stop=(";",)),
        job("noise", PERSON, sampling={"presence_penalty": 1}, top_logprobs=1, confidence=True),
        job("noise", max_tokens=9),
        job("say:<think>\n🐢\n\nx\n</think>\n\nHi\n" + BOTH[4:], tools=TOOLS, confidence=True),
        job("say:<think>wxyz", Regex("[ab]{3}"), thinking_budget=2, confidence=True),
    ],
    ids=["stop", "held", "masked stop", "sampled", "length", "calls", "budget"],
)
def test_the_rest_follows_with_no_gap_and_no_repeat(asked):
    def outcome(steps):
        reply = Answer(steps)
        texts = [reply.joined(kind) for kind in ("thinking", "answer")]
        logprobs = [each for step in steps for each in step.logprobs]
        return reply.tokens, texts, reply.calls, logprobs, reply.confidence

    (whole,) = run(asked, backend=thinker())
    for cut in range(1, len(whole.steps) + 1):
        (rest,) = run(asked, backend=thinker(), published=whole.steps[:cut])
        assert outcome(whole.steps[:cut] + rest.steps) == outcome(whole.steps)
        assert (rest.finish, rest.error) == (whole.finish, None)
