"""Check a question and sort its options, then put its answer back in the caller's order.

The model always sees the options in sorted ("canonical") order, so that the order in which the
caller listed them can't change the result.
"""

import re
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from gramway import probabilities
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Decided, Option, Question, QuestionType, Scored
from gramway_gateway.refusals import invalid

Content = str | dict[str, Any] | list[Any] | None
Key = str | bool

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_BLANK = re.compile(r"[\s\u200b\ufeff]*")


@dataclass(frozen=True)
class Answer:
    probabilities: list[float]  # In the request's order.
    best: int
    confidence: float  # Computed as for a choice question.
    extras: dict[str, Any]  # The fields that Gramway adds to both APIs.


@dataclass(frozen=True)
class PickOne:
    """A question that has one right option."""

    question: Question
    places: Sequence[int]  # For each option in the request's order, its index in `question`.

    @property
    def questions(self) -> Sequence[Question]:
        return [self.question]

    def answer(self, results: Iterator[Scored]) -> Answer:
        scored = next(results)
        found = probabilities.softmax(scored.scores, scored.temperature, scored.bias)
        extras: dict[str, Any] = {
            "temperature": scored.temperature,
            "temperature_source": scored.source,
            "list_options": scored.listed,
        }
        if scored.bias:
            extras["bias"] = [scored.bias[place] for place in self.places]
        # Ties are broken in canonical order, so that the request's order changes nothing.
        best = self.places.index(probabilities.likeliest(found))
        confidence = probabilities.choice_confidence(found)
        return Answer([found[place] for place in self.places], best, confidence, extras)


@dataclass(frozen=True)
class PickSeveral:
    """A question with any number of right options. Each becomes a yes-or-no question (a noul)."""

    keys: Sequence[Key]  # These and the nouls are in canonical order.
    nouls: Sequence[PickOne]
    places: Sequence[int]

    @property
    def questions(self) -> Sequence[Question]:
        return [noul.question for noul in self.nouls]

    def answer(self, results: Iterator[Scored]) -> Answer:
        answers = [noul.answer(results) for noul in self.nouls]
        found = [answer.probabilities[0] for answer in answers]
        extras = {
            "selected": [self.keys[place] for place in self.places if found[place] >= 0.5],
            "options": [{"value": self.keys[at], **answers[at].extras} for at in self.places],
        }
        best = self.places.index(probabilities.likeliest(found))
        confidence = min(answer.confidence for answer in answers)
        return Answer([found[place] for place in self.places], best, confidence, extras)


# The model is asked each of its `questions`, and `answer` consumes one result for each.
Asked = PickOne | PickSeveral


@dataclass(frozen=True)
class Asking:
    """A question that doesn't have its options yet. `field` is their place in the request."""

    id: str
    instructions: Content
    field: str
    limits: RequestLimits

    def noul(self, yes: Content = None, no: Content = None) -> PickOne:
        if all(map(is_blank, (self.instructions, yes, no))):
            message = f"Question {self.id[:64]!r} asks nothing. Give it instructions."
            raise GramwayError(Code.INVALID_REQUEST, message, self.field.rpartition(".")[0])
        return self._asked("noul", [("true", yes), ("false", no)], range(2))

    def choice(self, options: Sequence[tuple[Key, Content]], fewest: int, multiple: bool) -> Asked:
        self._count(options, fewest, self.limits.max_options, "option")
        self.require_distinct([key for key, _ in options])
        order = sorted(range(len(options)), key=lambda index: _spelled(options[index][0]))
        places = sorted(range(len(options)), key=order.__getitem__)
        ordered = [options[index] for index in order]
        if multiple:
            nouls = [self._applies(*option) for option in ordered]
            return PickSeveral([key for key, _ in ordered], nouls, places)
        return self._asked("choice", ordered, places)

    def score(self, levels: Sequence[Content]) -> Asked:
        self._count(levels, 2, self.limits.max_levels, "level")
        if any(map(is_blank, levels)):
            raise self.refusal("has a blank level")
        return self._asked("score", [(str(i), d) for i, d in enumerate(levels)], range(len(levels)))

    def require_distinct(self, keys: Sequence[Key]) -> None:
        seen = set()
        for text, is_boolean in map(_spelled, keys):
            if is_blank(text):
                raise self.refusal("has a blank key")
            if _CONTROL.search(text):
                raise self.refusal(f"has a control character in {text[:64]!r}")
            if (plain := (text.strip().lower(), is_boolean)) in seen:
                raise self.refusal(f"repeats {text[:64]!r}, if case and outer spaces are ignored")
            seen.add(plain)

    def refusal(self, problem: str) -> GramwayError:
        return invalid(self.field, problem)

    def _applies(self, key: Key, description: Content) -> PickOne:
        """The noul for one option. Calibrations are keyed by its wording, so don't change that."""
        name, _ = _spelled(key)
        option = name.strip().replace("_", " ")
        option += "" if is_blank(description) else f": {as_text(description)}"
        lead = "" if is_blank(self.instructions) else f"{as_text(self.instructions)}\n"
        asked = f'{lead}Does "{option}" apply?'
        return replace(self, id=f"{self.id}.{name}", instructions=asked).noul()

    def _count(self, options: Sized, fewest: int, most: int, noun: str) -> None:
        if len(options) < fewest:
            raise self.refusal(f"needs at least {fewest} {noun}{'s' * (fewest > 1)}")
        if len(options) > most:
            message = f"{self.field} may have at most {most} {noun}s (--max-{noun}s)."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, self.field)

    def _asked(
        self, type: QuestionType, options: Sequence[tuple[Key, Content]], places: Sequence[int]
    ) -> PickOne:
        encode = msgspec.json.encode
        instructions = encode(None if is_blank(self.instructions) else self.instructions)
        described = tuple(Option(key, encode(description)) for key, description in options)
        return PickOne(Question(self.id, type, instructions, described), places)


def answers_to(asked: Sequence[Asked], decided: Decided) -> list[Answer]:
    results = iter(decided.questions)
    return [each.answer(results) for each in asked]


def count_questions(questions: Sized, limits: RequestLimits) -> None:
    if not len(questions):
        raise GramwayError(Code.INVALID_REQUEST, "Ask at least one question.", "questions")
    if len(questions) > limits.max_questions:
        message = (
            f"A decision has at most {limits.max_questions} questions (--max-questions). "
            "With `multiple`, each option counts as one."
        )
        raise GramwayError(Code.LIMIT_EXCEEDED, message, "questions")


def as_text(content: Content) -> str:
    return content if isinstance(content, str) else msgspec.json.encode(content).decode()


def is_blank(content: Content) -> bool:
    return bool(_BLANK.fullmatch(content)) if isinstance(content, str) else not content


def _spelled(key: Key) -> tuple[str, bool]:
    return (key, False) if isinstance(key, str) else (str(key).lower(), True)
