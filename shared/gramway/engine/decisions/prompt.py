"""The words in which an instruct model is asked a question, and in which it would answer."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from gramway.engine.decisions.policy import require_room
from gramway.engine.prompt.template import ChatTemplate
from gramway.engine.prompt.tokens import Part, Prompt, tokenize
from gramway.engine.vision import Vision
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Image, Json, Question, Turn

# Calibration files record this version. If any token of a prompt changes, raise it, and keep the
# old prompts for the files that have the old version.
FORMAT_VERSION = 1
EMPTY_STATE = b'"N/A"'

_PLACEHOLDER = "\ue000"  # Stands for the user's message while the chat template is rendered.
# A fixed date for templates that show one, so that scores don't change from day to day.
_DATE = datetime(2025, 1, 1)
_YES_NO = ("Yes", "No")
_DEFAULT_QUESTIONS = {
    "noul": "Yes or no?",
    "choice": "What describes it best?",
    "score": "How would you rate it?",
}
_CAPITAL = re.compile(r"^(?!I\b)\w(?![A-Z])")
# An option key that means nothing by itself, such as "A" or "q1".
_OPAQUE = re.compile(r"[A-Za-z]?\d{0,2}")
_WORD_BREAK = re.compile(r"_+|(?<=[a-z]{2})(?=[A-Z][a-z])")

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Asking:
    """One question, tokenized."""

    tokens: Tokens  # From the state's end to where an answer begins.
    answers: list[Tokens]  # One for each option.


class Prompts:
    """Tokenizes a state and its questions separately, so that the questions can share the state.

    They are split after "Question:", where any tokenizer would end a token.
    """

    def __init__(self, template: str, vocabulary: Vocabulary, vision: Vision | None = None) -> None:
        self._template = ChatTemplate(template, vocabulary, lambda: _DATE)
        self._vocabulary, self._vision = vocabulary, vision

    def state(self, state: Json, context: int, images: Sequence[Image] = ()) -> Prompt:
        return self._tokenize([*self._frame[0], *images, f"{_text(state)}\n\nQuestion:"], context)

    def question(self, question: Question, listed: bool, context: int) -> Asking:
        asked, answers = _wording(question, listed)
        return Asking(
            self._encode([f" {asked}", *self._frame[1], "Answer:"], context),
            [self._encode([f" {answer}"], context) for answer in answers],
        )

    def _encode(self, parts: Sequence[Part], context: int) -> Tokens:
        return tuple(self._tokenize(parts, context).tokens)

    def _tokenize(self, parts: Sequence[Part], context: int) -> Prompt:
        text = "".join(part for part in parts if isinstance(part, str))
        require_room(self._vocabulary.fewest_tokens(text), context, "at least ")
        return tokenize(parts, self._vocabulary, self._vision)

    @cached_property
    def _frame(self) -> tuple[list[Part], list[Part]]:
        """What the chat template puts before and after a user's message."""
        parts = self._template.render([Turn("user", _PLACEHOLDER)], {"enable_thinking": False})
        for index, part in enumerate(parts):
            if isinstance(part, str) and _PLACEHOLDER in part:
                before, _, after = part.partition(_PLACEHOLDER)
                return [*parts[:index], before], [after, *parts[index + 1 :]]
        raise GramwayError(Code.UNSUPPORTED_BY_MODEL, "The chat template drops the user's message.")


def _wording(question: Question, listed: bool) -> tuple[str, list[str]]:
    """The question, and the answer that stands for each option."""
    asked = _text(question.instructions) or _DEFAULT_QUESTIONS[question.type]
    descriptions = [_text(option.description) for option in question.options]
    if question.type == "noul":
        notes = (f"\n{a}: {text}" for a, text in zip(_YES_NO, descriptions, strict=True) if text)
        return asked + "".join(notes), list(_YES_NO)
    # Models rank answers far better in lower case, as running text, than as labels.
    answers = [_CAPITAL.sub(lambda first: first[0].lower(), text) for text in descriptions]
    if question.type == "choice":
        answers = [
            _choice(str(o.key), text) for o, text in zip(question.options, answers, strict=True)
        ]
        counts = Counter(answers)
        for index, option in enumerate(question.options):
            # Equal answers would tie, so use each option as the caller wrote it.
            if counts[answers[index]] > 1:
                parts = json.dumps(option.key, ensure_ascii=False), descriptions[index]
                answers[index] = ": ".join(filter(None, parts))
    listing = "".join(f"\n- {answer}" for answer in answers)
    return f"{asked}\nOptions:{listing}" if listed else asked, answers


def _choice(key: str, description: str) -> str:
    key = key.strip()
    if description and _OPAQUE.fullmatch(key):
        return description
    is_acronym = key.isupper() and len(key) <= 3
    words = key if is_acronym else _WORD_BREAK.sub(" ", key).lower().strip() or key
    return f"{words}: {description}" if description else words


def _text(value: Json) -> str:
    content = json.loads(value)
    if not content or isinstance(content, str):
        return (content or "").strip()
    return json.dumps(content, ensure_ascii=False)
