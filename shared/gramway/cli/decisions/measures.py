"""Measure how well probabilities hold up against labels."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from gramway.probabilities import likeliest

BINS = 10
_TINY = 1e-300


@dataclass(frozen=True)
class Prediction:
    probabilities: list[float]
    label: int

    @property
    def right(self) -> bool:
        return likeliest(self.probabilities) == self.label

    @property
    def log_loss(self) -> float:
        return -log(self.probabilities[self.label])

    @property
    def brier(self) -> float:
        return sum((p - (index == self.label)) ** 2 for index, p in enumerate(self.probabilities))


@dataclass(frozen=True)
class Bin:
    count: int
    confidence: float
    accuracy: float


def log(probability: float) -> float:
    return math.log(max(probability, _TINY))


def accuracy(predictions: Iterable[Prediction]) -> float:
    return fmean(prediction.right for prediction in predictions)


def log_loss(predictions: Iterable[Prediction]) -> float:
    return fmean(prediction.log_loss for prediction in predictions)


def reliability(predictions: Iterable[Prediction]) -> dict[int, Bin]:
    """Group the predictions into equal-width bins, by the likeliest option's probability."""
    bins = defaultdict(list)
    for prediction in predictions:
        bins[min(int(max(prediction.probabilities) * BINS), BINS - 1)].append(prediction)
    return {
        index: Bin(len(own), fmean(max(p.probabilities) for p in own), fmean(p.right for p in own))
        for index, own in sorted(bins.items())
    }


def calibration_error(predictions: Sequence[Prediction]) -> float:
    bins = reliability(predictions).values()
    return sum(bin.count * abs(bin.accuracy - bin.confidence) for bin in bins) / len(predictions)
