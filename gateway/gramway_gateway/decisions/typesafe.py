"""A decision in TypeSafe's shape, which is also llama-server's."""

from typing import Any, Literal

from msgspec import Struct

from gramway import probabilities
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Decided
from gramway_gateway.decisions.questions import (
    Answer,
    Asked,
    Asking,
    Content,
    answers_to,
    count_questions,
)
from gramway_gateway.decisions.request import Deciding
from gramway_gateway.refusals import invalid


class Question(Struct, forbid_unknown_fields=True):
    type: Literal["noul", "choice", "score", "box"]
    instructions: Content = None
    criteria: dict[str, Content] | list[Content] | None = None
    multiple: bool = False

    def asked(self, id: str, limits: RequestLimits) -> Asked:
        asking = Asking(id, self.instructions, f"questions.{id[:64]}.criteria", limits)
        if self.multiple and self.type != "choice":
            raise invalid(f"questions.{id[:64]}.multiple", "is only for a choice")
        match self.type, self.criteria:
            case "choice", dict(options):
                return asking.choice(list(options.items()), fewest=1, multiple=self.multiple)
            case "score", list(levels):
                return asking.score(levels)
            case "noul", None:
                return asking.noul()
            case "noul", dict(outcomes):
                asking.require_distinct(list(outcomes))
                described = {key.strip().lower(): value for key, value in outcomes.items()}
                if described.keys() - {"true", "false"}:
                    raise asking.refusal('may only have the keys "true" and "false"')
                return asking.noul(described.get("true"), described.get("false"))
            case "box", _:
                message = "A box question is about an image, and images are not supported."
                raise GramwayError(Code.UNSUPPORTED_FIELD, message, f"questions.{id[:64]}.type")
            case "score", _:
                raise asking.refusal("must be a list of levels, the lowest first")
        raise asking.refusal("must be an object that maps each option to a description or null")

    def answered(self, answer: Answer) -> dict[str, Any]:
        found = answer.probabilities
        if self.type == "noul":
            return {"noul": found[0]}
        assert self.criteria
        if self.type == "choice":
            return {
                "choice": list(self.criteria)[answer.best],
                "confidence": answer.confidence,
                "probabilities": dict(zip(self.criteria, found, strict=True)),
            }
        return {
            "score": probabilities.expected_level(found),
            "confidence": probabilities.score_confidence(found),
            "legend": {str(level): text for level, text in enumerate(self.criteria)},
            "probabilities": {str(level): p for level, p in enumerate(found)},
        }


class SystemOneRequest(Deciding, kw_only=True):
    state: Content
    questions: dict[str, Question]
    # Refused, unless they are empty.
    assets: Any = None
    images: Any = None

    def subject(self) -> tuple[str, Content]:
        for field in ("assets", "images"):
            if getattr(self, field):
                message = f"Images are not supported. Remove {field}."
                raise GramwayError(Code.UNSUPPORTED_FIELD, message, field)
        return "state", self.state

    def asked(self, limits: RequestLimits) -> list[Asked]:
        count_questions(self.questions, limits)
        return [question.asked(id, limits) for id, question in self.questions.items()]

    def reply(self, asked: list[Asked], decided: Decided) -> dict[str, Any]:
        answers = answers_to(asked, decided)
        return {
            "answers": {
                id: {"type": question.type, **question.answered(answer), **answer.extras}
                for (id, question), answer in zip(self.questions.items(), answers, strict=True)
            },
            "usage": {"input_tokens": decided.usage.prompt_tokens, "output_tokens": 0},
        }
