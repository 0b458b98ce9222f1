"""Match labels, as people write them, to the questions that the model is asked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from gramway.errors import GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Question
from gramway_gateway.decisions import typesafe
from gramway_gateway.decisions.questions import PickOne

_TRUTHS = dict.fromkeys(("true", "yes", "y", "1"), "true")
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0"), "false")
_NONE = ("none", "[]")
_SEPARATORS = re.compile(r"[,;|\n]")
_UNLIMITED = RequestLimits(max_options=2**31, max_levels=2**31)  # The gateway holds its own.


@dataclass(frozen=True)
class Label:
    id: str
    option: str | None  # With `multiple`, the option that `question` asks about.
    question: Question
    key: str  # The right one among its options.


def read_labels(questions: Mapping[str, Any], labels: Mapping[str, object]) -> list[Label]:
    """A blank label is no label. A fault is a `ValueError`."""
    found = []
    for id, label in labels.items():
        if id not in questions:
            raise ValueError(f"There is a label for {id!r}, but no such question.")
        if label is None or not _plain(label):
            continue
        try:
            question = msgspec.convert(questions[id], typesafe.Question)
            asked = question.asked(id, _UNLIMITED)
        except (msgspec.ValidationError, GramwayError) as error:
            raise ValueError(f"In the question {id!r}: {error}") from None
        if isinstance(asked, PickOne):
            found.append(Label(id, None, asked.question, _key(id, question, label)))
        else:
            keys = _keys(id, question, label)
            for key, noul in zip(asked.keys, asked.questions, strict=True):
                found.append(Label(id, str(key), noul, "true" if key in keys else "false"))
    return found


def _key(id: str, question: typesafe.Question, label: object) -> str:
    plain, options = _plain(label), list(question.criteria or ())
    if question.type == "noul":
        spellings = [_TRUTHS]
    elif question.type == "choice":
        spellings = [{_plain(key): str(key) for key in options}]
    else:  # A level's text, or else its number.
        texts = {_plain(text): str(level) for level, text in reversed(list(enumerate(options)))}
        spellings = [texts, {str(level): str(level) for level in range(len(options))}]
    keys = [known[plain] for known in spellings if plain in known]
    if not keys:
        raise ValueError(f"The label {label!r} is not an option of {id!r}.")
    if len(set(keys)) > 1 and not isinstance(label, str):
        raise ValueError(f'{label} names two levels. For the text, write "{label}".')
    return keys[0]


def _keys(id: str, question: typesafe.Question, label: object) -> set[str]:
    """From a list, or from a text that lists them."""
    if isinstance(label, list):
        return {_key(id, question, each) for each in label}
    if _plain(label) in map(_plain, question.criteria or ()):
        return {_key(id, question, label)}
    if _plain(label) in _NONE:
        return set()
    if (text := str(label).strip()).startswith("["):
        return _keys(id, question, msgspec.json.decode(text, type=list[Any]))
    return _keys(id, question, [part for part in _SEPARATORS.split(text) if part.strip()])


def _plain(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()  # As data frames write numbers.
    return str(value).removesuffix(".0" * whole).strip().lower()
