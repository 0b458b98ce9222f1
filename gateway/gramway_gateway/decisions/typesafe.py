"""A decision in TypeSafe's shape, which is also llama-server's."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from gramway import probabilities
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Decided
from gramway_gateway.decisions.attached import Attached
from gramway_gateway.decisions.questions import (
    Answer,
    Asked,
    Asking,
    Content,
    answers_to,
    count_questions,
)
from gramway_gateway.decisions.request import Deciding
from gramway_gateway.media.attachment import Attachment
from gramway_gateway.parts import Source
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
                message = "A box question, which locates something in images, is not supported."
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


class Asset(Struct):
    type: Literal["image"] | None = None
    data_base64: str | None = None
    part: str | None = None  # The name of a part of the multipart form.

    def attachment(self, place: str, form: Mapping[str, bytes]) -> Attachment:
        if self.part is None and self.data_base64 is None:
            raise invalid(place, "needs data_base64, or the name of a part of the form")
        if self.part is not None and self.part not in form:
            raise invalid(place, f"names the part {self.part[:64]!r}, which the request lacks")
        return Attachment(self.data_base64 or b"" if self.part is None else form[self.part], place)


class SystemOneRequest(Deciding, kw_only=True):
    state: Content = None
    questions: dict[str, Question]
    # TypeSafe's images, each keyed by the placeholder that refers to it in the text.
    assets: dict[str, Asset] | None = None
    files: list[str | Source] | None = None  # These two are llama-server's.
    images: list[str | Source] | None = None

    def detached(self, attached: Attached, limits: RequestLimits) -> Self:
        for field, given in (("files", self.files), ("images", self.images)):
            for index, each in enumerate(given or ()):
                source = Source(url=each) if isinstance(each, str) else each
                attached.add(source.attachment(f"{field}[{index}]", "one of url and file_id"))
        state, labels = _without_images(self.state, attached), self._labels(attached, limits)
        if not labels:
            return replace(self, state=state)
        questions = {
            id: replace(
                question,
                instructions=attached.relabelled(question.instructions, labels),
                criteria=attached.relabelled(question.criteria, labels),
            )
            for id, question in self.questions.items()
        }
        return replace(self, state=attached.relabelled(state, labels), questions=questions)

    def _labels(self, attached: Attached, limits: RequestLimits) -> list[tuple[str, str]]:
        """Each (placeholder, label). The longest is first, since one may contain another."""
        assets, labels = self.assets or {}, {}
        if len(assets) > limits.max_images:
            message = f"A request may have {limits.max_images:,} assets (--max-images)."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "assets")
        if "" in assets:
            raise invalid("assets", "has an empty placeholder")
        if unused := attached.form.keys() - {asset.part for asset in assets.values()}:
            raise invalid("assets", f"has none for the form's part {min(unused)[:64]!r}")
        for placeholder, asset in assets.items():
            attachment = asset.attachment(f"assets.{placeholder[:64]}", attached.form)
            labels[placeholder] = attached.add(attachment)
        return sorted(labels.items(), key=lambda pair: -len(pair[0]))

    def subject(self) -> tuple[str, Content]:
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


def _without_images(state: Any, attached: Attached, place: str = "state") -> Any:
    """Move the images out of a state made of chat messages, which llama-server allows."""
    if isinstance(state, dict) and isinstance(messages := state.get("messages"), list):
        return state | {"messages": _without_images(messages, attached, f"{place}.messages")}
    if not isinstance(state, list):
        return state

    def labelled(part: Any, field: str) -> Any:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url) as given}:
                if url.startswith("data:"):  # Any other URL is just a part of the state.
                    low = isinstance(given, dict) and given.get("detail") == "low"
                    return {"type": "text", "text": attached.add(Attachment(url, field, low))}
        return part

    messages = list(state)
    for index, message in enumerate(state):
        if isinstance(message, dict) and isinstance(parts := message.get("content"), list):
            content = [labelled(p, f"{place}[{index}].content[{i}]") for i, p in enumerate(parts)]
            messages[index] = message | {"content": content}
    return messages
