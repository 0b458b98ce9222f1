"""Match labels, as people write them, to the questions that the model is asked."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from textwrap import shorten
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
# The gateway enforces its own limits.
_UNLIMITED = RequestLimits(max_options=2**31, max_levels=2**31)


@dataclass(frozen=True)
class Label:
    id: str
    option: str | None  # With `multiple`, the option that `question` asks about.
    question: Question
    key: str  # The right one among its options.


def read_labels(questions: Mapping[str, Any], labels: Mapping[str, object]) -> list[Label]:
    """Match a row's labels to its questions, skipping blank ones. Raises ValueError if bad."""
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


def numbered_levels(questions: Mapping[str, Any], labels: Mapping[str, object]) -> dict[str, int]:
    """Find the text labels that must mean a level's index, and convert them to numbers.

    If a scale's levels are named "1" to "5", the label "0" names none of them and can only be an
    index. `read_labels` refuses it as text, but accepts it as a number.
    """
    found = {}
    for id, label in labels.items():
        with suppress(KeyError, msgspec.ValidationError):
            question = msgspec.convert(questions[id], typesafe.Question)
            levels = range(len(question.criteria or ())) if question.type == "score" else ()
            is_number = isinstance(label, str) and _plain(label) in map(str, levels)
            if is_number and _plain(label) not in _spellings(question):
                found[id] = int(_plain(label))
    return found


def _key(id: str, question: typesafe.Question, label: object) -> str:
    known, options = _spellings(question), list(question.criteria or ())
    loosely = {_loose(spelling): key for spelling, key in known.items()}
    key = known.get(_plain(label), loosely.get(_loose(label)))
    if question.type == "score" and not isinstance(label, str):
        numbered = _plain(label) if _plain(label) in map(str, range(len(options))) else None
        if numbered and key not in (None, numbered):
            raise ValueError(f'{label} names two levels. For the text, write "{label}".')
        key = key or numbered
    if key is None:
        names = ["yes", "no"] if question.type == "noul" else options
        listed = shorten(", ".join(map(repr, names)), 200, placeholder=" ...")
        raise ValueError(f"The label {label!r} is not an option of {id!r}, which has {listed}.")
    return key


def _spellings(question: typesafe.Question) -> Mapping[str, str]:
    """Map each text that a label may use for an option to that option's key."""
    options = list(question.criteria or ())
    if question.type == "noul":
        return _TRUTHS
    if question.type == "choice":
        return {_plain(key): str(key) for key in options}
    texts = {_plain(text): str(level) for level, text in reversed(list(enumerate(options)))}
    numbers = {str(level): str(level) for level in range(len(options))}
    # If the levels are named 1 to 5, "1" is both a name and an index. Then accept only names.
    clash = any(texts.get(number, number) != number for number in numbers)
    return texts if clash else numbers | texts


def _keys(id: str, question: typesafe.Question, label: object) -> set[str]:
    """The keys in a `multiple` label, which is a list or a text such as "a, b"."""
    if isinstance(label, list):
        return {_key(id, question, each) for each in label}
    if _plain(label) in map(_plain, question.criteria or ()):
        return {_key(id, question, label)}
    if _plain(label) in _NONE:
        return set()
    if (text := str(label).strip()).startswith("["):
        return _keys(id, question, _items(text))
    return _keys(id, question, [part for part in _SEPARATORS.split(text) if part.strip()])


def _items(text: str) -> list[object]:
    """Parse a list written as JSON, or as Python, which is how data frames write one."""
    for read in (json.loads, ast.literal_eval):
        with suppress(SyntaxError, TypeError, ValueError):
            if isinstance(items := read(text), list):
                return items
    raise ValueError(f'The label {text!r} is not a list, as ["a", "b"] is.')


def _plain(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()  # Data frames write 1 as 1.0.
    return str(value).removesuffix(".0" * whole).strip().lower()


def _loose(value: object) -> str:
    """For a label that matches no option as it is: "1.0" for 1, or "on hold" for on_hold."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", _plain(value)).replace("_", " ")
