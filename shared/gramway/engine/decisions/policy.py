"""The rules that all decisions share: the prompt's version and size, and the calibration."""

from collections.abc import Sequence

from gramway.calibration import Calibration, group
from gramway.engine.backend import Description
from gramway.errors import Code, GramwayError, SetupError
from gramway.protocol import Calibrated, Decide, Decided, Question, Scored, Usage


class Policy:
    """Chooses each question's temperature and bias, and whether its options are listed."""

    def __init__(self, model: Description, version: int, calibration: Calibration | None) -> None:
        if calibration and calibration.weights != model.weights:
            raise SetupError(
                f"The calibration is for {calibration.model} with the weights "
                f"{calibration.weights}, and these are {model.weights}. "
                "Run `gramway calibrate` on this model."
            )
        if calibration and calibration.prompt_format_version != version:
            raise SetupError(
                f"The calibration is for prompt format {calibration.prompt_format_version}, "
                f"and this model's is {version}. Run `gramway calibrate` again."
            )
        self._version, self._own = version, model.temperatures
        self._calibration = calibration

    def check(self, job: Decide) -> None:
        if job.prompt_format_version not in (None, self._version):
            message = (
                f"This model's prompt format is version {self._version}, "
                f"not {job.prompt_format_version}."
            )
            raise GramwayError(Code.INVALID_REQUEST, message, "prompt_format_version")

    def lists(self, job: Decide) -> list[bool]:
        """For each question, whether an instruct model's prompt should list the options."""
        calibrated = (bool(fit and fit.list_options) for fit in self._fits(job))
        return [
            question.type != "noul" and (listed if job.list_options is None else job.list_options)
            for question, listed in zip(job.questions, calibrated, strict=True)
        ]

    def decided(
        self, job: Decide, scores: Sequence[Sequence[float]], listed: Sequence[bool], usage: Usage
    ) -> Decided:
        each = zip(job.questions, map(tuple, scores), listed, self._fits(job), strict=True)
        return Decided(tuple(self._scored(job, *own) for own in each), self._version, usage)

    def _scored(
        self,
        job: Decide,
        question: Question,
        scores: tuple[float, ...],
        listed: bool,
        fit: Calibrated | None,
    ) -> Scored:
        if job.temperature is not None:
            return Scored(scores, job.temperature, "request", listed)
        if fit and fit.list_options == listed:
            return Scored(scores, fit.temperature, "calibration", listed, fit.bias)
        for name in (group(question.type, len(question.options)), question.type):
            if name in self._own:
                return Scored(scores, self._own[name], "model", listed)
        return Scored(scores, 1.0, "default", listed)

    def _fits(self, job: Decide) -> Sequence[Calibrated | None]:
        if job.calibration is not None:
            return job.calibration
        return [self._calibration.of(q) if self._calibration else None for q in job.questions]


def require_room(tokens: int, context: int, qualifier: str = "", advice: str = "") -> None:
    if tokens > context:
        raise GramwayError(
            Code.CONTEXT_LENGTH_EXCEEDED,
            f"This model's maximum context length is {context} tokens, and the decision has "
            f"{qualifier}{tokens}. Shorten the state or the questions, or raise --context.{advice}",
        )
