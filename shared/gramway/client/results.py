"""What the Python API returns."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from gramway.errors import GramwayError

T = TypeVar("T")


@dataclass(frozen=True)
class Result(Generic[T]):
    """An answer. It satisfies its constraint, unless `generate` ran out of tokens."""

    value: T
    text: str  # As the model wrote it.
    # Both are keyed by a value's JSON pointer, such as "/total". `confidence` is the probability of
    # the value. `alternatives` has the probabilities of the other options of an enum or a boolean.
    confidence: dict[str, float]
    alternatives: dict[str, dict[str, float]]
    finish_reason: Literal["stop", "length"] = "stop"
    error: None = None


@dataclass(frozen=True)
class Failure:
    """Stands in for a `Result` when a text couldn't be answered."""

    error: GramwayError
    value: None = None
    text: str = ""
    confidence: dict[str, float] = field(default_factory=dict)
    alternatives: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    """The answer to one question: True or False, the chosen option, or the expected level.

    For a choice with `multiple`, it is the list of the options that apply.
    """

    value: bool | str | float | list[str]
    probabilities: dict[str, float]

    @staticmethod
    def of(answer: dict[str, Any]) -> "Decision":
        """Convert one of the `answers` from /v1/systemone, where "noul" means yes-or-no."""
        if answer["type"] == "noul":
            yes = answer["noul"]
            return Decision(yes >= 0.5, {"true": yes, "false": 1 - yes})
        return Decision(answer.get("selected", answer[answer["type"]]), answer["probabilities"])
