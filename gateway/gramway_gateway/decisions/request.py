"""What the two spellings of a decision have in common."""

import json
import sys
from collections import Counter
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from gramway.calibration import Calibration
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Calibrated, Decide, Decided, WorkerInfo
from gramway_gateway.decisions.attached import Attached
from gramway_gateway.decisions.questions import Asked, Content, is_blank
from gramway_gateway.refusals import invalid
from gramway_gateway.routing import Route, Routed

MAX_DEPTH = 64


class Deciding(Routed, kw_only=True):
    kind = "decisions"

    temperature: Annotated[float, Meta(gt=0, le=sys.float_info.max)] | None = None
    list_options: bool | None = None
    prompt_format_version: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    # The content of a calibration file, or false to use no calibration.
    calibration: dict[str, Any] | bool | None = None

    def carried(self) -> Calibration | None:
        if not isinstance(self.calibration, dict):
            return None
        try:
            return Calibration.parse(self.calibration)
        except ValueError as error:
            raise invalid("calibration", f"can't be used: {str(error)[:500]}") from None

    def route(self, workers: list[WorkerInfo], proposer: str = "") -> Route:
        """A calibration holds for one set of weights, so only their workers may answer."""
        route = super().route(workers, proposer)
        if not (carried := self.carried()):
            return route
        served = sorted({worker.origin.weights for worker in route.workers})
        if carried.weights not in served:
            problem = f"is for the weights {carried.weights[:64]}, not {' or '.join(served)}"
            raise invalid("calibration", f"{problem}. Run `gramway calibrate` on this model")
        return Routed(model=route.model, weights=carried.weights).route(route.workers)

    def detached(self, attached: Attached, limits: RequestLimits) -> Self:
        """The request with only text and JSON. Its images and PDFs are added to `attached`."""
        raise NotImplementedError

    def subject(self) -> tuple[str, Content]:
        """The field that holds the state, and the state."""
        raise NotImplementedError

    def asked(self, limits: RequestLimits) -> list[Asked]:
        raise NotImplementedError

    def reply(self, asked: list[Asked], decided: Decided) -> dict[str, Any]:
        """The answers and the usage."""
        raise NotImplementedError

    def job(self, asked: list[Asked], *, has_attachments: bool = False) -> Decide:
        field, state = self.subject()
        if is_blank(state) and not has_attachments:
            raise GramwayError(Code.INVALID_REQUEST, f"The {field} is blank.", field)
        questions = tuple(question for each in asked for question in each.questions)
        version = self.prompt_format_version
        fits: tuple[Calibrated | None, ...] | None = None
        if carried := self.carried():
            if version not in (None, carried.prompt_format_version):
                problem = f"is for prompt format {carried.prompt_format_version}, not {version}"
                raise invalid("calibration", problem)
            version, fits = carried.prompt_format_version, tuple(map(carried.of, questions))
        elif self.calibration is False:
            fits = (None,) * len(questions)
        return Decide(
            msgspec.json.encode("" if is_blank(state) else state),
            questions,
            temperature=self.temperature,
            list_options=self.list_options,
            prompt_format_version=version,
            calibration=fits,
        )


def refuse_unreadable(body: bytes) -> None:
    """Refuse a repeated key, of which the model would see only one value, and deep nesting.

    Chat templates walk JSON recursively, so deep nesting would overflow the stack.
    """
    level = [json.loads(body, object_pairs_hook=_values, parse_int=str)]
    for _ in range(MAX_DEPTH):
        level = [inner for values in level for inner in values if isinstance(inner, list)]
    if level:
        raise GramwayError(Code.LIMIT_EXCEEDED, f"The body nests over {MAX_DEPTH} levels deep.")


def _values(members: list[tuple[str, Any]]) -> list[Any]:
    if len(unique := dict(members)) < len(members):
        ((key, _),) = Counter(key for key, _ in members).most_common(1)
        raise GramwayError(Code.INVALID_REQUEST, f"The key {key[:64]!r} repeats in one object.")
    return list(unique.values())
