"""The arithmetic of a decision's answers."""

import math
from collections.abc import Sequence


def softmax(scores: Sequence[float], temperature: float, bias: Sequence[float] = ()) -> list[float]:
    """The softmax of `scores / temperature + bias`."""
    top = max(scores)
    if bias:
        scaled = ((score - top) / temperature for score in scores)
        return softmax([score + own for score, own in zip(scaled, bias, strict=True)], 1)
    weights = [math.exp((score - top) / temperature) for score in scores]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def likeliest(probabilities: Sequence[float]) -> int:
    return probabilities.index(max(probabilities))


def expected_level(probabilities: Sequence[float]) -> float:
    return math.fsum(level * p for level, p in enumerate(probabilities))


def choice_confidence(probabilities: Sequence[float]) -> float:
    """From 0 when all options are equally likely, to 1 when one is certain."""
    even = 1 / len(probabilities)
    return max(0.0, (max(probabilities) - even) / (1 - even)) if even < 1 else 1.0


def score_confidence(probabilities: Sequence[float]) -> float:
    """1 when one level is certain, falling to 0 as the probability spreads far from that level."""
    mode, count = likeliest(probabilities), len(probabilities)
    spread = math.fsum(p * abs(level - mode) for level, p in enumerate(probabilities))
    even_spread = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return max(0.0, 1 - spread / even_spread)
