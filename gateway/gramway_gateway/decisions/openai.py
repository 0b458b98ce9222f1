"""A decision in OpenAI's shape."""

from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from gramway import probabilities
from gramway.limits import RequestLimits
from gramway.protocol import Decided
from gramway_gateway.decisions.attached import Attached
from gramway_gateway.decisions.inputs import Item, Parts, detached, joined, state_of
from gramway_gateway.decisions.questions import (
    Answer,
    Asked,
    Asking,
    Content,
    Key,
    answers_to,
    count_questions,
    is_blank,
)
from gramway_gateway.decisions.request import Deciding
from gramway_gateway.refusals import invalid


class _Question(Struct, kw_only=True, tag_field="type", forbid_unknown_fields=True):
    instructions: Parts
    name: str | None = None

    def detached(self, index: int, attached: Attached) -> Self:
        field = f"questions[{index}].instructions"
        return replace(self, instructions=detached(self.instructions, field, attached))

    def asking(self, index: int, options: str, limits: RequestLimits) -> Asking:
        instructions = joined(self.instructions, f"questions[{index}].instructions")
        id = self.name or f"question_{index + 1}"
        return Asking(id, instructions, f"questions[{index}].{options}", limits)


class Predicate(_Question, tag="predicate"):
    def asked(self, index: int, limits: RequestLimits) -> Asked:
        return self.asking(index, "instructions", limits).noul()

    def answered(self, answer: Answer) -> dict[str, Any]:
        return {"type": "predicate", "probability": answer.probabilities[0]}


class Value(Struct, forbid_unknown_fields=True):
    # `int` is here only to be refused. Without it, msgspec would read 0 and 1 as booleans.
    value: Key | int
    description: str | None = None

    def key(self, place: str) -> Key:
        if not isinstance(self.value, Key):
            raise invalid(f"{place}.value", "must be a string or a boolean")
        return self.value


class Choice(_Question, tag="choice"):
    choices: list[Value]
    multiple: bool = False

    def asked(self, index: int, limits: RequestLimits) -> Asked:
        place = f"questions[{index}].choices"
        options = [(c.key(f"{place}[{i}]"), c.description) for i, c in enumerate(self.choices)]
        return self.asking(index, "choices", limits).choice(
            options, fewest=2, multiple=self.multiple
        )

    def answered(self, answer: Answer) -> dict[str, Any]:
        pairs = zip(self.choices, answer.probabilities, strict=True)
        return {
            "type": "choice",
            "choice": self.choices[answer.best].value,
            "confidence": answer.confidence,
            "probabilities": [{"value": choice.value, "probability": p} for choice, p in pairs],
        }


class Level(Struct, forbid_unknown_fields=True):
    label: str
    description: str | None = None

    @property
    def text(self) -> str:
        return self.label if is_blank(self.description) else f"{self.label}: {self.description}"


class Score(_Question, tag="score"):
    levels: list[Level]

    def asked(self, index: int, limits: RequestLimits) -> Asked:
        asking = self.asking(index, "levels", limits)
        asked = asking.score([level.text for level in self.levels])
        asking.require_distinct([level.label for level in self.levels])
        return asked

    def answered(self, answer: Answer) -> dict[str, Any]:
        return {
            "type": "score",
            "score": probabilities.expected_level(answer.probabilities),
            "confidence": probabilities.score_confidence(answer.probabilities),
            "probabilities": [
                {"label": self.levels[value].label, "value": value, "probability": p}
                for value, p in enumerate(answer.probabilities)
            ],
        }


class DecisionRequest(Deciding, kw_only=True):
    input: str | list[Item]
    questions: list[Predicate | Choice | Score]
    # Accepted, since they can't change the answer.
    prompt_cache_options: Any = None
    safety_identifier: Any = None

    def detached(self, attached: Attached, limits: RequestLimits) -> Self:
        input = self.input
        if not isinstance(input, str):
            input = [item.detached(f"input[{i}]", attached) for i, item in enumerate(input)]
        questions = [each.detached(i, attached) for i, each in enumerate(self.questions)]
        return replace(self, input=input, questions=questions)

    def subject(self) -> tuple[str, Content]:
        return "input", state_of(self.input)

    def asked(self, limits: RequestLimits) -> list[Asked]:
        count_questions(self.questions, limits)
        return [question.asked(index, limits) for index, question in enumerate(self.questions)]

    def reply(self, asked: list[Asked], decided: Decided) -> dict[str, Any]:
        answers, usage = answers_to(asked, decided), decided.usage
        return {
            "answers": [
                {"name": question.name, **question.answered(answer), **answer.extras}
                for question, answer in zip(self.questions, answers, strict=True)
            ],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt_tokens,
            },
        }
