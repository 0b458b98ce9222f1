"""Find the temperature, and the biases, with the least log loss."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

COLDEST, HOTTEST = 0.02, 1000.0
SHRINKAGE = 1.0  # A normal prior on each bias, so that a rare option's stays moderate.
MOST_STEPS = 100

Array = NDArray[np.float64]


def scale(
    scores: Sequence[Sequence[float]], labels: Sequence[int], biased: bool
) -> tuple[float, list[float]]:
    """Fit `T` and `bias` in `softmax(scores / T + bias)`. A bias needs rows of equal length."""
    problem = _Problem(scores, labels, biased)
    best = problem.minimum(np.zeros(problem.size), slice(None))
    # The loss is convex, so if the best temperature is out of range, use the nearest limit.
    if not 1 / HOTTEST <= best[0] <= 1 / COLDEST:
        start = np.zeros(problem.size)
        start[0] = np.clip(best[0], 1 / HOTTEST, 1 / COLDEST)
        best = problem.minimum(start, slice(1, None))
    temperature = float(f"{1 / best[0]:.4g}")
    if not biased:
        return temperature, []
    bias = best[1:] - problem.usual / temperature
    return temperature, np.round(bias - bias.mean(), 4).tolist()


class _Problem:
    """A logistic regression, whose parameters are `1 / T` and then the biases."""

    def __init__(
        self, scores: Sequence[Sequence[float]], labels: Sequence[int], biased: bool
    ) -> None:
        counts = np.array([len(row) for row in scores])
        self.present = np.arange(counts.max()) < counts[:, None]
        padded = np.zeros(self.present.shape)
        padded[self.present] = [score - row[0] for row in scores for score in row]
        self.biased, self.size = biased, 1 + biased * int(counts.max())
        # Subtract each option's mean score, so that the prior doesn't resist correcting for it.
        self.usual = padded.mean(axis=0) * biased
        self.scores = padded - self.usual
        # Smooth the labels, as in Platt scaling. Otherwise a few examples that are all answered
        # correctly would make every later answer certain.
        doubt = 1 / (len(labels) + 2)
        self.targets = doubt * self.present / counts[:, None]
        self.targets[np.arange(len(labels)), labels] += 1 - doubt

    def minimum(self, point: Array, free: slice) -> Array:
        """Newton's method on the free parameters, halving each step until it helps."""
        for _ in range(MOST_STEPS):
            slope, curvature = self._derivatives(point)
            step = np.zeros(self.size)
            step[free] = np.linalg.solve(curvature[free, free], slope[free])
            loss = self._loss(point)
            while step @ slope > 1e-9 and self._loss(point - step) >= loss:
                step /= 2
            if step @ slope <= 1e-9:
                break
            point = point - step
        return point

    def _logs(self, point: Array) -> Array:
        logits = point[0] * self.scores + (point[1:] if self.biased else 0)
        logits = np.where(self.present, logits, -np.inf)
        logits -= logits.max(axis=1, keepdims=True)
        return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))

    def _loss(self, point: Array) -> float:
        fit = self.targets[self.present] @ self._logs(point)[self.present]
        return float(SHRINKAGE * point[1:] @ point[1:] / 2 - fit)

    def _derivatives(self, point: Array) -> tuple[Array, Array]:
        found = np.exp(self._logs(point))
        errors = found - self.targets
        spread = self.scores - (found * self.scores).sum(axis=1, keepdims=True)
        slope, curvature = np.zeros(self.size), SHRINKAGE * np.eye(self.size)
        slope[0] = (errors * self.scores).sum()
        curvature[0, 0] = (found * spread**2).sum() + 1e-9  # Above 0 even if all scores tie.
        if self.biased:
            slope[1:] = errors.sum(axis=0) + SHRINKAGE * point[1:]
            curvature[0, 1:] = curvature[1:, 0] = (found * spread).sum(axis=0)
            curvature[1:, 1:] += np.diag(found.sum(axis=0)) - found.T @ found
        return slope, curvature
