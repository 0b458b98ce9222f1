"""The contract and the prompt of decision models, such as Clef.

Such a model can't generate text. Its *joint head* reads the hidden states of each question's and
each option's tokens, and gives every option a score.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, runtime_checkable

from gramway.engine.backend import Description
from gramway.engine.decisions.policy import require_room
from gramway.engine.prompt.disguise import Disguise
from gramway.engine.prompt.template import compile_template
from gramway.engine.vocabulary import Vocabulary
from gramway.errors import Code, GramwayError
from gramway.protocol import Json, Question, QuestionType

DEFAULT_FORMAT_VERSION = 3
# In the order of the head's type embeddings.
TYPES: tuple[QuestionType, ...] = ("noul", "choice", "score")


@dataclass(frozen=True)
class QuestionSpans:
    """The token ranges that the head reads for one question. No range is empty."""

    type: QuestionType
    instructions: range
    options: list[range]


@dataclass(frozen=True)
class JointPrompt:
    tokens: list[int]
    questions: list[QuestionSpans]


@runtime_checkable
class JointHead(Protocol):
    """A model that can't chat, and scores all questions in one pass."""

    vocabulary: Vocabulary
    template: str  # The `systemone` Jinja template.
    description: Description
    context: int  # The most tokens in its one pass.
    format_version: int

    def score(self, prompt: JointPrompt) -> list[list[float]]:
        """Raw scores, by question and by option, for a prompt that fits the context.

        Any thread may call it, but only one at a time.
        """


class JointTemplate:
    """Renders a decision model's prompt, and finds where each question and option is in it.

    The template separates the prompt's pieces with `sep`. Each piece is tokenized on its own, as it
    was in training. A piece that begins with a mark is a question or an option.
    """

    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._template = compile_template(source, "systemone")

    def render(self, state: Json, questions: Sequence[Question], context: int) -> JointPrompt:
        content = {"state": _sorted(state), "questions": [_variables(q) for q in questions]}
        disguise = Disguise(self._vocabulary, content, spares=3)
        sep, question_mark, option_mark = disguise.spares
        try:
            text = self._template.render(
                disguise.hide(content),
                images=[],
                sep=sep,
                mark_question=question_mark,
                mark_option=option_mark,
            )
        except Exception as error:  # A template is a program, and callers choose its inputs.
            message = f"The model's template refuses these questions: {str(error)[:300]}"
            raise GramwayError(Code.INVALID_REQUEST, disguise.show(message), "questions") from None
        require_room(self._vocabulary.fewest_tokens(text), context, "at least ")
        tokens: list[int] = []
        # Each group is a question's span and then its options'. The first group is for stray
        # options before any question.
        groups: list[list[range]] = [[]]
        for piece in text.split(sep):
            start, marked = len(tokens), piece.startswith((question_mark, option_mark))
            tokens += self._vocabulary.encode_parts(disguise.split(piece[marked:]))
            if piece.startswith(question_mark):
                groups.append([])
            if marked:
                groups[-1].append(range(start, len(tokens)))
        require_room(len(tokens), context)
        return JointPrompt(tokens, _checked(groups, questions))


def _variables(question: Question) -> dict[str, Any]:
    # The head needs some text for every question, so one with no instructions shows its id.
    instructions = _sorted(question.instructions)
    return {
        "id": question.id,
        "instructions": question.id if instructions is None else instructions,
        "options": [
            {"description": _sorted(option.description), "key": option.key}
            for option in question.options
        ],
        "type": question.type,
    }


def _sorted(value: Json) -> Any:
    """With the keys of every object in order, as the model saw them in training."""
    return json.loads(value, object_hook=lambda members: dict(sorted(members.items())))


def _checked(groups: list[list[range]], questions: Sequence[Question]) -> list[QuestionSpans]:
    """Validate the spans, and pair them with their questions.

    llama.cpp finds spans as runs of tagged tokens, so it would lose one that is empty or that
    touches the next.
    """
    broken = GramwayError(Code.INTERNAL_ERROR, "The model's template marks the wrong spans.")
    strays, *groups = groups
    if strays or [len(g) - 1 for g in groups] != [len(q.options) for q in questions]:
        raise broken
    for question, group in zip(questions, groups, strict=True):
        if not all(group):
            message = f"Question {question.id!r} has empty instructions or an empty option."
            raise GramwayError(Code.INVALID_REQUEST, message, "questions")
        if any(one.stop == other.start for one, other in pairwise(group[1:])):
            raise broken
    return [QuestionSpans(q.type, g[0], g[1:]) for q, g in zip(questions, groups, strict=True)]
