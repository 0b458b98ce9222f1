"""Fitting and choosing, on scores whose true probabilities are known."""

import math
import random

import pytest

from gramway.cli.decisions import fitting, measures
from gramway.cli.decisions.fitting import Example
from gramway.cli.decisions.measures import Prediction
from gramway.cli.decisions.scaling import COLDEST, HOTTEST, scale
from gramway.probabilities import softmax


def example(row, label, scores, question="q", temperature=1.0):
    count = len(scores[False])
    group = "noul.2" if count == 2 else "choice.3_5"
    options = ["true", "false"] if count == 2 else list("abcde"[:count])
    return Example(row, group, question, question, options, label, scores, temperature)


def drawn(count, temperature, bias, listed=False, seed=0, question="q", default=1.0):
    """Examples whose labels follow one way's scores, at a known temperature and bias."""
    chance, examples = random.Random(seed), []
    for row in range(count):
        truth, noise = ([chance.gauss(0, 1.5) for _ in bias] for _ in range(2))
        (label,) = chance.choices(range(len(bias)), softmax(truth, 1))
        scores = [(score - own) * temperature for score, own in zip(truth, bias, strict=True)]
        ways = {False: noise, True: scores} if listed else {False: scores}
        examples.append(example(row, label, ways, question.format(row), default))
    return examples


def loss(examples, fit):
    return measures.log_loss(fitting.predict(each, fit) for each in examples)


@pytest.mark.parametrize(
    ("temperature", "bias", "listed"), [(0.3, [2, -2], False), (3, [1, 0, 0, -1], True)]
)
def test_a_fit_finds_the_way_the_temperature_and_the_bias_behind_the_labels(
    temperature, bias, listed
):
    examples = drawn(1500, temperature, bias, listed)
    fit = fitting.choose(examples, fitting.kinds_of_fit(examples[0], biased=True))
    assert (fit.temperature, fit.list_options) == (pytest.approx(temperature, rel=0.1), listed)
    assert list(fit.bias.values()) == pytest.approx(bias, abs=0.25)


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_never_raises_the_log_loss_of_new_rows_beyond_the_noise(seed):
    chance = random.Random(seed)
    bias = [chance.gauss(0, seed % 3) for _ in range(chance.choice([2, 4]))]
    temperature = chance.choice([1, 1, 0.3, 4])
    examples = drawn(chance.choice([20, 50, 200]), temperature, bias, seed=seed)
    fresh = drawn(1000, temperature, bias, seed=seed + 100)
    assert loss(fresh, fitting.judge(examples).questions["q"].fit) <= loss(fresh, None) + 0.03


def test_the_default_is_kept_for_a_model_that_its_own_temperature_calibrates():
    verdicts = fitting.judge(drawn(300, 5, [0, 0, 0], default=5))
    assert verdicts.questions["q"].fit is verdicts.groups["choice.3_5"].fit is None


def test_a_fit_that_is_right_less_often_is_not_taken_for_its_lower_log_loss():
    # Unlisted, the model is right 45% of the time and far too sure. Listed, it is right 30%.
    def scores(best, margin):
        return [margin * (index == best) for index in range(3)]

    examples = [
        example(row, row % 3, {False: unlisted, True: listed})
        for row in range(40)
        for unlisted in [scores((row + (row >= 18)) % 3, 1e5)]
        for listed in [scores((row + (row >= 12)) % 3, 1)]
    ]
    verdict = fitting.judge(examples).questions["q"]
    assert loss(examples, fitting.fit(examples, True, False)) < loss(examples, verdict.fit)
    assert measures.accuracy(verdict.held_out.values()) >= 0.45


def test_a_fit_that_does_worse_on_the_test_rows_is_dropped():
    examples = drawn(100, 1, [2, -2])
    assert fitting.judge(examples, drawn(50, 1, [2, -2], seed=1)).questions["q"].fit
    assert not fitting.judge(examples, drawn(50, 1, [0, 0], seed=1)).questions["q"].fit


def test_a_temperature_alone_is_taken_where_only_the_bias_fails_on_the_test_rows():
    verdict = fitting.judge(drawn(200, 6, [1, -1]), drawn(200, 6, [0, 0], seed=1)).questions["q"]
    assert (verdict.fit.temperature > 3, verdict.fit.bias) == (True, {})


def test_each_question_with_enough_examples_has_a_bias_of_its_own():
    parts = ("a", 60, [2, -2]), ("b", 60, [-2, 2]), ("rare", 19, [2, -2])
    verdicts = fitting.judge([e for q, n, bias in parts for e in drawn(n, 1, bias, question=q)])
    assert list(verdicts.questions) == ["a", "b"]
    assert (
        verdicts.questions["a"].fit.bias["true"] > 1 > -1 > verdicts.questions["b"].fit.bias["true"]
    )
    group = verdicts.groups["noul.2"]
    assert len(group.examples) == 19
    assert not (group.fit and group.fit.bias)


def test_many_different_nouls_share_a_bias():
    verdicts = fitting.judge(drawn(100, 1, [2, -2], question="q{}"))
    assert (verdicts.questions, verdicts.groups["noul.2"].fit.bias["true"] > 1) == ({}, True)


def test_a_few_right_answers_do_not_make_for_certainty():
    examples = [example(row, 0, {False: [1.0, 0.0]}) for row in range(10)]
    assert (
        0.9
        < fitting.predict(examples[0], fitting.fit(examples, False, False)).probabilities[0]
        < 0.97
    )


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("gap", [-690, -1, 0, 1e-9, 690])
def test_scores_that_mislead_tie_or_are_huge_give_a_usable_fit(gap, biased):
    temperature, bias = scale([[gap, 0], [0, gap]] * 10, [0, 1] * 10, biased)
    assert COLDEST <= temperature <= HOTTEST
    assert bias == pytest.approx([0, 0] * biased, abs=1e-3)


def test_questions_with_fewer_options_share_a_temperature_with_longer_ones():
    examples = drawn(700, 3, [0] * 3) + drawn(700, 3, [0] * 5)
    assert fitting.fit(examples, False, False).temperature == pytest.approx(3, rel=0.1)


def test_cross_validation_judges_each_row_by_the_others():
    # The scores tie and the rows disagree, so the fit that didn't see a row picks the wrong option.
    examples = [example(row, row, {False: [0.0, 0.0]}) for row in (0, 1)]
    found = fitting.cross_validate(examples, lambda rest: fitting.fit(rest, False, True))
    assert measures.accuracy(found.values()) == 0


def test_the_measures_are_the_usual_ones():
    predictions = [Prediction(*p) for p in (([0.85, 0.15], 0), ([0.15, 0.85], 0), ([1, 0], 0))]
    assert measures.calibration_error(predictions) == pytest.approx(2 / 3 * 0.35)
    assert predictions[1].brier == pytest.approx(2 * 0.85**2)
    assert predictions[1].log_loss == pytest.approx(-math.log(0.15))
