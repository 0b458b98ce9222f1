"""Choose a calibration for each question and each group, or keep the default if none is better.

A *fit* is a temperature, and perhaps a bias for each option. A *group* is the questions with the
same type and a similar number of options (see `calibration.group`). A *noul* is a yes-or-no
question.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import stdev

from gramway.calibration import Fit
from gramway.cli.decisions.measures import Prediction, accuracy, log_loss
from gramway.cli.decisions.scaling import scale
from gramway.probabilities import softmax

# The fewest examples for a group's fit. With fewer, a temperature would be mostly noise.
FEWEST = 10
FEWEST_ALONE = 20  # The fewest examples for one question to get its own fit.
# The fewest different nouls for a group's bias, so that it isn't just one question's.
FEWEST_NOULS = 10
FOLDS = 5
# How much accuracy a fit may lose. With under 100 examples, it may not lose a single answer.
SLACK = 0.01


@dataclass(frozen=True, eq=False)
class Example:
    row: int
    group: str
    question: str  # The question's hash.
    name: str
    options: Sequence[str]
    label: int  # The index of the right option.
    # The options' scores for each value of `list_options`, with the default value first.
    scores: Mapping[bool, Sequence[float]]
    temperature: float = 1.0  # The one that is used with no calibration.


Predictions = dict[Example, Prediction]
Fitter = Callable[[Sequence[Example]], Fit | None]


@dataclass(frozen=True)
class Verdict:
    """The outcome of fitting one question or one group."""

    name: str
    examples: Sequence[Example]
    fit: Fit | None  # None keeps the default.
    # Predictions for examples that the fit didn't see, or the default's predictions.
    held_out: Predictions


@dataclass(frozen=True)
class Verdicts:
    groups: dict[str, Verdict]
    questions: dict[str, Verdict]  # By hash.

    def held_out(self, example: Example) -> Prediction:
        verdict = self.questions.get(example.question) or self.groups.get(example.group)
        return verdict.held_out[example] if verdict else predict(example, None)


def judge(examples: Sequence[Example], test: Sequence[Example] | None = None) -> Verdicts:
    """Choose the fits. Each must also do better on `test`, or else in cross-validation."""
    questions, groups = {}, {}
    for question, own in split(examples, lambda each: each.question).items():
        if _informative(own) >= FEWEST_ALONE:
            held = [each for each in test or () if each.question == question]
            questions[question] = _verdict(own[0].name, own, None if test is None else held, True)
    for name, everything in sorted(split(examples, lambda each: each.group).items()):
        # A group's fit is for the questions that have none of their own.
        rest = [each for each in everything if each.question not in questions]
        own, apart = (rest, set(questions)) if can_fit(rest) else (everything, set())
        held = [e for e in test or () if e.group == name and e.question not in apart]
        biased = name == "noul.2" and len({each.question for each in own}) >= FEWEST_NOULS
        groups[name] = _verdict(name, own, None if test is None else held, biased)
    return Verdicts(groups, questions)


def kinds_of_fit(example: Example, biased: bool) -> list[Fitter]:
    """The fits to try. The first is a temperature alone, which never changes the top option."""
    biases = (False, True) if biased else (False,)
    return [partial(fit, listed=way, biased=bias) for bias in biases for way in example.scores]


def choose(examples: Sequence[Example], kinds: Sequence[Fitter]) -> Fit | None:
    """Fit with the kind that does best in cross-validation. None unless it beats the default."""
    if len({each.row for each in examples}) < 2:
        return None
    default = [predict(each, None) for each in examples]
    best, least = None, math.inf
    for fitter in kinds:
        tried = list(cross_validate(examples, fitter).values())
        if _is_better(tried, default, _noise(tried, default)) and log_loss(tried) < least:
            best, least = fitter, log_loss(tried)
    return best(examples) if best else None


def fit(examples: Sequence[Example], listed: bool, biased: bool) -> Fit:
    scores, labels = [each.scores[listed] for each in examples], [each.label for each in examples]
    temperature, bias = scale(scores, labels, biased)
    by_option = dict(zip(examples[0].options, bias, strict=True)) if biased else {}
    return Fit(temperature, listed, len(examples), by_option)


def predict(example: Example, fit: Fit | None) -> Prediction:
    if not fit:
        scores = next(iter(example.scores.values()))
        return Prediction(softmax(scores, example.temperature), example.label)
    bias = [fit.bias[option] for option in example.options] if fit.bias else []
    found = softmax(example.scores[fit.list_options], fit.temperature, bias)
    return Prediction(found, example.label)


def cross_validate(examples: Sequence[Example], fitter: Fitter) -> Predictions:
    """Predict each example, in order, by a fit that never saw its row."""
    rows = sorted({example.row for example in examples})
    random.Random(0).shuffle(rows)
    folds = {row: index % FOLDS for index, row in enumerate(rows)}
    fits = {}
    for fold in set(folds.values()):
        rest = [example for example in examples if folds[example.row] != fold]
        fits[fold] = fitter(rest) if rest else None
    return {example: predict(example, fits[folds[example.row]]) for example in examples}


def can_fit(examples: Iterable[Example]) -> bool:
    return _informative(examples) >= FEWEST


def split(examples: Iterable[Example], key: Callable[[Example], str]) -> dict[str, list[Example]]:
    parts = defaultdict(list)
    for example in examples:
        parts[key(example)].append(example)
    return dict(parts)


def _verdict(
    name: str, examples: Sequence[Example], test: Sequence[Example] | None, biased: bool
) -> Verdict:
    default = {each: predict(each, None) for each in (examples if test is None else test)}
    kinds = kinds_of_fit(examples[0], biased) if can_fit(examples) else []
    # If the best kind loses right answers on held-out rows, a temperature alone may still help.
    for offered in (kinds, kinds[:1]):
        if not (chosen := choose(examples, offered)):
            break
        # The best of several fits looks better than it is, so validate the act of choosing too.
        if test is None:
            tried = cross_validate(examples, partial(choose, kinds=offered))
        else:
            tried = {each: predict(each, chosen) for each in test}
        if not tried or _is_better(list(tried.values()), list(default.values())):
            return Verdict(name, examples, chosen, tried)
    return Verdict(name, examples, None, default)


def _is_better(tried: Sequence[Prediction], default: Sequence[Prediction], by: float = 0) -> bool:
    as_often_right = accuracy(default) - accuracy(tried) <= SLACK + 1e-9
    return as_often_right and log_loss(default) - log_loss(tried) > by


def _noise(tried: Sequence[Prediction], default: Sequence[Prediction]) -> float:
    """The standard error of the difference in log loss."""
    gains = [old.log_loss - new.log_loss for old, new in zip(default, tried, strict=True)]
    return stdev(gains) / math.sqrt(len(gains))


def _informative(examples: Iterable[Example]) -> int:
    """The number of examples whose options don't all have the same score."""
    return sum(any(min(s) < max(s) for s in each.scores.values()) for each in examples)
