"""Going on from a text: the assistant's last message, or a raw prompt."""

import json

import pytest
from msgspec.structs import replace

from gramway.errors import GramwayError
from gramway.protocol import Regex, Turn
from tests.support.decoding import PERSON, TOOLS, job, preflight_on, run, thinker
from tests.support.scripted import END, EOT, START, VOCABULARY, Scripted

GREEDY = {"temperature": 0}


def continuing(script, given, constraint=None, **fields):
    asked = job(script, constraint, sampling=GREEDY, continues=True, **fields)
    return replace(asked, turns=(*asked.turns, Turn("assistant", given)))


@pytest.mark.parametrize("backend", [Scripted, thinker])
@pytest.mark.parametrize("cut", range(12))
def test_the_reply_is_the_rest_of_the_text_wherever_it_is_cut(backend, cut):
    text = "alpha beta é"
    (answer,) = run(continuing(f"say:{text}", text[:cut]), backend=backend())
    assert (answer.text, answer.finish) == (text[cut:], "stop")


def test_the_model_writes_a_final_space_itself_as_part_of_the_next_word():
    (answer,) = run(continuing("say:alpha beta", "alpha "))
    assert answer.tokens[:1] == VOCABULARY.encode(" be")


@pytest.mark.parametrize("cut", [1, 9, 12, 22, 30, 42])
def test_under_a_schema_the_given_text_and_the_rest_make_one_valid_answer(cut):
    whole = '{"name": "Ann", "tags": ["a"], "ok": true}'
    (answer,) = run(continuing("anything", whole[:cut], PERSON, confidence=True))
    value = json.loads(whole[:cut] + answer.text)
    assert list(value) == ["name", "tags", "ok"]
    assert {"/name", "/ok"} <= set(answer.confidence[0].values)


def test_a_given_text_that_does_not_fit_is_refused_with_the_place():
    with pytest.raises(GramwayError, match=r"at character 10, where it has '5"):
        preflight_on(Scripted()).prepare(continuing("", '{"name": 5', PERSON))


def test_a_marker_in_the_given_text_stays_text():
    (sequence,) = preflight_on(Scripted()).prepare(continuing("", "a<|end|>b")).sequences
    assert sequence.prompt.count(END) == 1
    assert VOCABULARY.spell(sequence.prompt).endswith(b"assistant\na<|end|>b")


def test_only_an_assistants_text_can_be_continued():
    preflight = preflight_on(Scripted())
    with pytest.raises(GramwayError, match="Only an assistant's"):
        preflight.prepare(job(continues=True))
    with pytest.raises(GramwayError, match="call is required"):
        preflight.prepare(continuing("", "a", tools=replace(TOOLS, required=True)))


def test_a_raw_prompt_has_no_template_and_its_markers_are_tokens():
    text = "<|start|>user\nsay:<think>abc<|end|><|start|>assistant\n"
    asked = replace(job(sampling=GREEDY, top_logprobs=0), turns=(), prompt=text)
    tokens = preflight_on(thinker()).tokens(asked)
    assert tokens.count(START) == 2
    for answer in run(asked, replace(asked, prompt=tuple(tokens)), backend=thinker()):
        assert (answer.text, answer.tokens[-1]) == ("<think>abc", EOT)
        assert len([each for step in answer.steps for each in step.logprobs]) == len(answer.tokens)


def test_a_raw_prompt_takes_a_constraint_and_only_known_tokens():
    asked = replace(job(constraint=Regex("[ab]{5}")), turns=(), prompt="x")
    assert len(run(asked)[0].text) == 5
    with pytest.raises(GramwayError, match="has the token id -1"):
        preflight_on(Scripted()).prepare(replace(asked, prompt=(-1,)))


@pytest.mark.parametrize("stop", ["beta", "ta gam", "a gammaX", " ", "é"])
def test_logprobs_spell_the_text_that_a_stop_string_leaves_even_after_a_takeover(stop):
    asked = job("say:alpha beta gamma é", sampling=GREEDY, top_logprobs=0, speculation="off")
    (whole,) = run(asked := replace(asked, stop=(stop,)))
    assert whole.text == "alpha beta gamma é".partition(stop)[0]
    for taken in range(len(whole.steps)):
        (rest,) = run(asked, published=whole.steps[:taken])
        steps = whole.steps[:taken] + rest.steps
        assert b"".join(each.piece for s in steps for each in s.logprobs) == whole.text.encode()
