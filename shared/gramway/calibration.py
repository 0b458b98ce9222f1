"""The calibration file: how to ask each question, and how to turn its scores into probabilities."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from gramway import malformed
from gramway.errors import Code, GramwayError, SetupError
from gramway.protocol import Calibrated, Question, QuestionType

VERSION = 2  # Users keep these files, so every later release must open this version.

_BUCKETS = {2: "2", 5: "3_5", 10: "6_10"}  # The most options in each bucket, and the bucket's name.
_GROUP = f"^({'|'.join(get_args(QuestionType))})[.](2|3_5|6_10|11)$"


def group(type: str, options: int) -> str:
    """Name the group of questions that share a temperature, by type and number of options.

    For example, a choice question with four options is in the group "choice.3_5".
    """
    return f"{type}.{next((name for most, name in _BUCKETS.items() if options <= most), '11')}"


def question_hash(question: Question) -> str:
    """Identify a question by its wording. Saved files use this hash, so it must never change."""
    # With no instructions, a decision model reads the question's id, so the id is hashed instead.
    asked = json.loads(question.instructions) or {"id": question.id}
    options = [[each.key, json.loads(each.description) or None] for each in question.options]
    return hashlib.sha256(json.dumps([question.type, asked, options]).encode()).hexdigest()[:16]


class Fit(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What was fitted to labelled examples, for one question or one group of questions."""

    temperature: Annotated[float, Meta(gt=0)]
    list_options: bool
    examples: int
    bias: dict[str, Annotated[float, Meta(ge=-1e9, le=1e9)]] = {}  # By option key.
    name: str = ""  # The question's name. It is only for people who read the file.


class Calibration(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[2] = 2
    model: str  # Only for people who read the file. It is `weights` that must match the worker's.
    weights: str
    prompt_format_version: Annotated[int, Meta(ge=0, le=2**31)]
    groups: dict[Annotated[str, Meta(pattern=_GROUP)], Fit]
    # By `question_hash`. None keeps a question uncalibrated, even if its group has a fit.
    questions: dict[Annotated[str, Meta(pattern="^[0-9a-f]{16}$")], Fit | None] = {}

    def of(self, question: Question) -> Calibrated | None:
        """The fit for this very question, or else for its group. None if there is neither."""
        shared = self.groups.get(group(question.type, len(question.options)))
        if not (fit := self.questions.get(question_hash(question), shared)):
            return None
        keys = [str(option.key) for option in question.options]
        if strays := fit.bias.keys() - keys:
            message = (
                f"The calibration has a bias for {min(strays)[:64]!r}, "
                f"which is not an option of {question.id[:64]!r}."
            )
            raise GramwayError(Code.INVALID_REQUEST, message, "calibration")
        bias = tuple(fit.bias.get(key, 0.0) for key in keys) if fit.bias else ()
        return Calibrated(fit.temperature, fit.list_options, bias)

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @staticmethod
    def read(path: Path) -> "Calibration":
        try:
            return Calibration.parse(malformed.decode(path.read_text("utf-8-sig")))
        except malformed.JsonError as error:
            raise SetupError(f"{path}, {error}") from None
        except (OSError, ValueError, RecursionError) as error:
            raise SetupError(f"{path} can't be used as a calibration: {error}.") from None

    @staticmethod
    def parse(content: Any) -> "Calibration":
        """Read a file's decoded JSON, in any format version so far.

        Raises `ValueError` if it is bad.
        """
        if (version := msgspec.convert(content, _Versioned).version) > VERSION:
            raise ValueError(f"It has format version {version}. Upgrade Gramway to read it")
        if version == 1:
            content = msgspec.to_builtins(msgspec.convert(content, _Version1))
        return msgspec.convert(content, Calibration)


class _Versioned(Struct):
    version: int


class _Fit1(Struct):
    temperature: float
    list_options: bool
    examples: int


class _Version1(Struct):
    """Format version 1, which had no `questions` and no `bias`, and allowed unknown keys."""

    model: str
    weights: str
    prompt_format_version: int
    groups: dict[str, _Fit1]
