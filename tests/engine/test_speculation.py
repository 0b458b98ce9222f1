"""A proposer changes how many passes a reply takes, and nothing else."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gramway.engine.speculation.costs import Costs, measure
from gramway.engine.speculation.draft_model import DraftModel
from gramway.engine.speculation.recall import MOST_CONTEXTS, Recall
from gramway.errors import Code, SetupError
from gramway.protocol import Gbnf, Regex
from tests.support.calling import BOTH
from tests.support.decoding import PERSON, TOOLS, Answer, job, run, thinker
from tests.support.masks import accepts, schema
from tests.support.scripted import PIECES, VOCABULARY, Scripted

TEXT = "the quick brown fox jumps over the lazy dög and the quick brown cat"
SET = schema({"items": {"enum": ["alpha beta", "gamma", "alpha"]}, "uniqueItems": True})
ON_A_CPU = Costs((17, 32, 39, 46, 69, 103, 180), {"draft": 15})


class Similar(Scripted):
    """It mostly agrees with the scripted model."""

    def logits(self, tokens):
        noise = np.random.default_rng(len(tokens)).normal(size=len(PIECES))
        return super().logits(tokens) + 0.3 * noise + 999 * noise * (len(tokens) % 7 == 0)


def drafting(backend):
    return {"draft": DraftModel(Similar(backend.capabilities.slots, batch=16), backend)}


def jobs(speculation, temperature):
    cases = [
        (f"say:{TEXT}", None, {}),
        (f"say:{TEXT}", None, {"stop": ("y dö",)}),
        (f"say:{TEXT}", Regex("[a-z ]{30}!x?"), {"top_logprobs": 2}),
        *((f"say:{TEXT}", None, {"max_tokens": limit}) for limit in (20, 21, 22)),
        ('say:{"name": "Ada Lovelace", "tags": ["b", "a"], "ok": true}', PERSON, {}),
        ("noise", PERSON, {"n": 2, "confidence": True}),
        ("noise", Gbnf('root ::= ("ab" [a-c] "é;" | "abc"){9}'), {"confidence": True}),
        ("noise", None, {"max_tokens": 40}),
        (f"say:<think>{TEXT}</think>\n\n{TEXT}", None, {"thinking_budget": 30, "max_tokens": 60}),
        (f"say:<think>{TEXT}</think>\n\n{BOTH[4:]}", None, {"tools": TOOLS}),
        ('say:["alpha beta", "gamma", "alpha beta", "gamma"]', SET, {"top_logprobs": 2}),
    ]
    sampling = {"temperature": temperature, "top_p": 0.9, "frequency_penalty": 0.2}
    return [
        job(text, constraint, seed=i, sampling=sampling, speculation=speculation, **fields)
        for i, (text, constraint, fields) in enumerate(cases)
    ]


def outcome(reply):
    forced = [each for step in reply.steps for each in step.forced]
    logprobs = [each for step in reply.steps for each in step.logprobs]
    read = reply.text, reply.calls, reply.confidence
    return reply.tokens, forced, logprobs, read, reply.finish, reply.error


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("options", [{"slots": 1}, {"slots": 5, "batch": 23}], ids=str)
@pytest.mark.parametrize("proposer", ["lookup", "draft", "auto"])
def test_every_proposer_gives_what_jump_forward_gives(proposer, options, temperature):
    plain, backend = thinker(**options), thinker(**options)
    expected = run(jobs("jump", temperature), backend=plain)
    replies = run(jobs(proposer, temperature), backend=backend, **drafting(backend))
    assert list(map(outcome, replies)) == list(map(outcome, expected))
    assert not any(reply.error for reply in replies)
    drafted = sum(reply.speculator.drafted for reply in replies)
    accepted = sum(reply.speculator.accepted for reply in replies)
    assert drafted > accepted > 100
    assert len(backend.passes) < 0.9 * len(plain.passes)


@pytest.mark.parametrize("speculation", ["off", "jump", "lookup", "draft"])
def test_a_model_that_wants_to_repeat_an_item_is_kept_from_it(speculation):
    backend, script = Scripted(), 'say:["alpha beta", "gamma", "alpha beta"]'
    asked = job(script, SET, speculation=speculation, top_logprobs=20)
    (reply,) = run(asked, backend=backend, **drafting(backend))
    assert json.loads(reply.text) == ["alpha beta", "gamma", "alpha"]
    entries = [each for step in reply.steps for each in step.logprobs]
    assert sum(top.piece == b" be" for each in entries for top in each.top) == 1


def test_guesses_past_a_stop_string_are_not_counted():
    (reply,) = run(job(f"say:{TEXT}", stop=("own",), speculation="lookup"))
    assert reply.text == "the quick br"
    assert 0 < reply.speculator.drafted <= len(reply.tokens)


def test_sampled_drafts_are_accepted_since_they_share_the_noise():
    backend = Scripted()
    asked = job("noise", Regex("[ -~]{80}"), speculation="draft")
    (reply,) = run(asked, backend=backend, draft=DraftModel(Scripted(), backend))
    assert reply.speculator.accepted == reply.speculator.drafted > 50


@pytest.mark.parametrize("proposer", ["lookup", "draft"])
def test_no_drafted_token_breaks_the_constraint(proposer):
    backend, fed = Scripted(slots=1), []
    forward = backend.forward
    backend.forward = lambda *given: (forward(*given), fed.append(list(backend.slots[0])))[0]
    asked = job(f"say:{TEXT}", Regex("([a-z]{1,5} ){9}"), speculation=proposer)
    (reply,) = run(asked, backend=backend, **drafting(backend))
    written = [VOCABULARY.spell(tokens).partition(b"assistant\n")[2].decode() for tokens in fed]
    assert all(accepts(Regex("([a-z]{1,5} )*[a-z]{0,5}"), text) for text in written)
    assert reply.speculator.drafted


def test_drafts_shrink_to_nothing_where_they_do_not_pay():
    def drafted(count, script, **speculation):
        asked = [job(script, seed=i, max_tokens=60) for i in range(count)]
        replies = run(asked, backend=Scripted(slots=count, batch=1000), **speculation)
        return sum(reply.speculator.drafted for reply in replies) / count

    linear = Costs((10, 11, 12, 13, 26, 52, 104))  # A pass is free up to four tokens.
    assert drafted(1, f"say:{TEXT}", costs=linear) > 20
    assert drafted(16, f"say:{TEXT}", costs=linear) < 2
    assert drafted(1, "noise", costs=ON_A_CPU, **drafting(Scripted(slots=1))) == 0


def test_a_drafter_that_is_always_wrong_is_soon_left_out():
    class Wrong(Scripted):
        def logits(self, tokens):
            return -super().logits(tokens)

    backend, costs = Scripted(), Costs((10, 13), {"draft": 2})
    asked = job("noise", Regex("[ -~]{200}"), sampling={"temperature": 0}, speculation="draft")
    (reply,) = run(asked, backend=backend, costs=costs, draft=DraftModel(Wrong(), backend))
    assert 0 < reply.speculator.drafted < 40


def test_a_failing_drafter_costs_only_the_replies_that_asked_it():
    class Failing:
        def predict(self, runs):
            raise RuntimeError

    asked = [job(f"say:{TEXT}", speculation=each) for each in ("draft", "lookup")]
    failed, other = run(asked, draft=Failing())
    assert (failed.error.code, other.text) == (Code.INTERNAL_ERROR, TEXT)


def test_a_draft_model_needs_the_same_vocabulary_and_a_state_that_can_be_cut():
    other = Scripted()
    other.vocabulary = replace(VOCABULARY, pieces=[*PIECES[:300], b"new"])
    for draft, cause in ((other, "another vocabulary"), (Scripted(truncates=False), "recurrent")):
        with pytest.raises(SetupError, match=cause):
            DraftModel(draft, Scripted())


def test_measuring_leaves_the_slots_empty_and_costs_grow_with_size():
    backend = Scripted()
    costs = measure(backend, drafting(backend))
    shares = [costs.share(tokens, 1) for tokens in range(1, 99)]
    assert (backend.slots, list(costs.guesses), shares) == ([[], []], ["draft"], sorted(shares))


def test_a_proposer_is_named_in_the_request_and_counted_in_the_usage(scripted):
    usage = scripted.post(f"say:{TEXT}", speculation="lookup").json()["usage"]
    details = usage["completion_tokens_details"]
    assert details["drafted_tokens"] >= details["accepted_tokens"] > 0
    for lacking, flag in (("draft", "--draft-model"), ("mtp", "--mtp")):
        error = scripted.post(speculation=lacking, stream=True).json()["error"]
        assert (error["param"], flag in error["message"]) == ("speculation", True)


TICKET = schema(
    {
        "properties": {
            "team": {"enum": ["billing", "shipping", "sales"]},
            "urgent": {"type": "boolean"},
            "mood": {"enum": ["calm", "cross"]},
            "refund": {"type": "boolean"},
        },
        "required": ["team", "urgent", "mood", "refund"],
        "type": "object",
    },
    extra=False,
)


def ticket(number, mood="calm", **fields):
    answer = {"team": "billing", "urgent": False, "mood": mood, "refund": True}
    return job(f"{number} say:{json.dumps(answer)}", TICKET, **fields), answer


def test_recall_crosses_several_fields_in_one_pass_and_changes_no_value():
    asked = [*(ticket(number) for number in range(5)), ticket(5, "cross")]
    replies = run(*(each for each, _ in asked), backend=Scripted(batch=500))
    assert [json.loads(reply.text) for reply in replies] == [answer for _, answer in asked]
    first, *_, usual, unusual = (len(reply.steps) for reply in replies)
    assert usual < unusual < first
    texts = [Answer([step]).text for step in replies[-2].steps]
    assert any("billing" in text and "false" in text and "calm" in text for text in texts)
    assert replies[-1].speculator.drafted > replies[-1].speculator.accepted > 0


def test_recall_keeps_each_keys_answers_apart():
    earlier = [ticket(number, owner="one", speculation="recall")[0] for number in range(3)]
    *_, own, other = run(*earlier, ticket(3, owner="other", speculation="recall")[0])
    assert (own.speculator.accepted > 0, other.speculator.drafted) == (True, 0)


def test_recall_is_bounded_and_follows_a_change():
    recall = Recall()
    for token in [7] * 200 + [8] * 60:
        recall.remember([*range(20), token], [20])
    assert recall.guess(range(20))[1] == 8
    for first in range(MOST_CONTEXTS):
        recall.remember(range(first + 99, first + 120), [20])
    assert recall.guess(range(20)) is None
