"""Each value's confidence, on a model whose probabilities are known exactly."""

import json
import random

import numpy as np
import pytest

from gramway.constraints.faults import child
from gramway.engine.confidence.scalars import scalars
from gramway.engine.confidence.values import Options, Written, rate
from gramway.protocol import Choice, Regex
from tests.support.calling import BOTH
from tests.support.decoding import PERSON, TOOLS, job, run
from tests.support.masks import schema
from tests.support.scripted import EOT, IDS, PIECES, Scripted


class Tabled(Scripted):
    """After a text that ends as a key of the table does, it has that row's probabilities."""

    def __init__(self, table):
        super().__init__()
        self._table = table

    def logits(self, tokens):
        written = self.vocabulary.spell(tokens).decode(errors="ignore")
        row = next((row for ending, row in self._table.items() if written.endswith(ending)), {})
        chances = np.full(len(PIECES), 1e-12)
        for text, chance in row.items():
            chances[IDS[text.encode()] if text else EOT] = chance
        return np.log(chances)


def rated(table, constraint, **fields):
    asked = job("hi", constraint, sampling={"temperature": 0}, confidence=True, **fields)
    (answer,) = run(asked, backend=Tabled(table))
    (confidence,) = answer.confidence
    return answer.text, confidence.values, confidence.alternatives


def field(value):
    return schema({"properties": {"k": value}, "required": ["k"], "type": "object"}, extra=False)


def approx(value):
    return pytest.approx(value, rel=1e-3)


def test_a_boolean_has_its_probability_and_the_other_values():
    table = {'"k":': {" true": 0.7, " false": 0.3}}
    text, values, alternatives = rated(table, field({"type": "boolean"}))
    assert (text, values) == ('{"k": true}', approx({"/k": 0.7}))
    assert alternatives == {"/k": approx({"false": 0.3})}


def test_tokens_that_begin_the_same_option_count_together():
    table = {"assistant\n": {"alpha": 0.4, "al": 0.2, "beta": 0.3, "g": 0.1}}
    text, values, alternatives = rated(table, Choice(("alpha", "beta", "gamma")))
    assert (text, values) == ("alpha", approx({"": 0.6}))
    assert alternatives == {"": approx({"beta": 0.3, "gamma": 0.1})}


def test_what_the_mask_took_away_lowers_the_confidence():
    def confidence(refused):
        table = {'"k":': {" true": 0.9 - refused, " false": 0.1, ' "': refused}}
        return rated(table, field({"type": "boolean"}))[1]["/k"]

    masked, unmasked = 0.3 / 0.4, 0.3
    assert confidence(0.6) == approx((masked * unmasked) ** 0.5)
    assert confidence(1e-9) == approx(0.9)


def test_a_number_is_as_sure_as_its_digits_and_its_end():
    table = {'"k":': {" ": 1}, ": ": {"4": 0.8, "5": 0.2}, " 4": {"}": 0.5, "},": 1e-9, "0": 0.4}}
    text, values, alternatives = rated(table, field({"type": "integer"}))
    assert (text, values, alternatives) == ('{"k": 4}', approx({"/k": 0.8 * 0.5 / 0.9}), {})


def test_a_regex_is_one_value():
    table = {"assistant\n": {"x": 0.6, "y": 0.4}, "x": {"": 0.75, "x": 0.25}}
    assert rated(table, Regex("[xy]+")) == ("x", approx({"": 0.45}), {})


@pytest.mark.parametrize("separator", ",)\n")
def test_a_text_that_might_have_gone_on_is_in_doubt(separator):
    table = {"assistant\n": {"x": 1}, "x": {"": 0.6, separator: 0.4}}
    assert rated(table, Regex(r"x([,)\n]x)*")) == ("x", approx({"": 0.6}), {})


def test_a_string_is_not_confused_with_the_constant_that_it_spells():
    table = {'"k":': {" true": 0.7, ' "': 0.3}}
    _, values, alternatives = rated(table, field({"enum": [True, "true"]}))
    assert (values, alternatives) == (approx({"/k": 0.7}), {"/k": approx({'"true"': 0.3})})


@pytest.mark.parametrize("spelled", ["/", r"\/", r"\u002f"])
def test_tokens_that_end_a_string_count_together_however_it_is_escaped(spelled):
    tokens = [Written(f'{{"k": "{spelled}'.encode()), Written(b'"}', 0.6, 1, [(b'",', 0.4)])]
    assert rate("/", f'"{spelled}"', tokens, None) == (approx(1), {})


def test_an_unquoted_value_is_not_looked_for_in_its_closing_tag():
    chosen = Written(b"meter", 0.6, 1, [(b"foot", 0.4)])
    tokens = [Written(b"<parameter=unit>\n"), chosen, Written(b"\n</parameter>")]
    options = Options(["meter", "foot"])
    assert rate("meter", '"meter"', tokens, options) == (approx(0.6), approx({"foot": 0.4}))


def leaves(value, pointer=""):
    if not isinstance(value, dict | list):
        return {pointer: value}
    steps = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: v for step, inner in steps for at, v in leaves(inner, child(pointer, step)).items()}


def test_every_scalar_is_rated_and_asking_changes_no_token():
    for seed in range(12):
        plain, asked = run([job("noise", PERSON, seed=seed, confidence=on) for on in (False, True)])
        (confidence,) = asked.confidence
        assert (asked.tokens, plain.confidence) == (plain.tokens, [])
        assert list(confidence.values) == list(leaves(json.loads(asked.text)))
        assert set(confidence.alternatives) == set(confidence.values) - {"/name"}
        for pointer, others in confidence.alternatives.items():
            assert 0 < confidence.values[pointer] + sum(others.values()) <= 1


def test_an_answer_that_is_cut_short_rates_its_finished_values():
    script = 'say:{"name": "ab", "tags": ["a", "b"], "ok": true}'
    (whole,) = run(job(script, PERSON, confidence=True))
    expected = list(whole.confidence[0].values.items())
    for limit in range(1, len(whole.tokens)):
        (cut,) = run(job(script, PERSON, confidence=True, max_tokens=limit))
        finished = sum(value in cut.text for value in ('"ab"', '"a"', '"b"', "true}"))
        assert list(cut.confidence[0].values) == [pointer for pointer, _ in expected[:finished]]


def test_each_call_is_rated_by_its_own_schema():
    (answer,) = run(job(BOTH, tools=TOOLS, confidence=True))
    by_call = {each.call: each for each in answer.confidence}
    assert [by_call[n].values for n in (0, 1)] == [approx({"/on": 1}), approx({"/level": 1})]
    assert not by_call[None].values


def test_scalars_are_found_in_any_json_text():
    draw = random.Random(0)
    words = ["", "a/b~", '"],{', "\\", "é\n", "0"]

    def value(depth):
        members = range(draw.randrange(4) if depth else 0)
        return draw.choice(
            [
                draw.choice([*words, True, None, -1.5e-30, 7]),
                [value(depth - 1) for _ in members],
                {draw.choice(words): value(depth - 1) for _ in members},
            ]
        )

    for _ in range(300):
        text = json.dumps(whole := value(3), indent=draw.choice([None, 1]))
        found = {child("", *p): json.loads(text[a:b]) for p, a, b in scalars(text, whole=True)}
        assert found == leaves(whole)
