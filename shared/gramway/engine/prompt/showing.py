"""Describe a job's constraint to the model, in the system message.

The system message comes before the user's text, so requests with the same schema share the
description in the prefix cache.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gramway.constraints.schema.source import read
from gramway.engine.prompt import phrases
from gramway.engine.prompt.outline import outline
from gramway.errors import GramwayError
from gramway.protocol import Choice, Constraint, JsonSchema, Turn

# Without this, a model tends to make up a value for every field that it is shown.
ADVICE = (
    "Take each value from the user's message. Leave out an optional field that it doesn't give."
)


def showing(constraint: Constraint | None, turns: Sequence[Turn]) -> Sequence[Turn]:
    """The turns, with the constraint after the caller's own system message if there is one."""
    if not (text := instruction(constraint)):
        return turns
    leading = next((i for i, turn in enumerate(turns) if turn.role != "system"), len(turns))
    *earlier, own = turns[:leading] or [Turn("system", "")]
    return [
        *earlier,
        replace(own, content=(*own.parts, "\n\n" * any(own.parts) + text)),
        *turns[leading:],
    ]


def instruction(constraint: Constraint | None) -> str:
    """Empty for a grammar or a regex, and for a schema that can't be read."""
    if isinstance(constraint, Choice) and constraint.options:
        return f"Answer with {phrases.one_of(constraint.options)}."
    if not isinstance(constraint, JsonSchema):
        return ""
    try:
        root = read(constraint.source)
        answer = outline(root if isinstance(root, dict) else {})
    except (GramwayError, RecursionError):  # The compiler will say what is wrong.
        return ""
    if answer.summary == "object":
        opening = "Answer with a JSON object" + " with these fields" * bool(answer.below)
    else:
        opening = f"Answer with JSON ({answer.summary})"
    listed = "\n".join([opening + (":" if answer.below else "."), *answer.lines()])
    about = phrases.joined([constraint.description, answer.description])
    # With `ADVICE`, a small model copies a date unconverted, and its day ends up as the year.
    advises = bool(answer.below) and phrases.CONVERTED not in listed
    return _paragraphs(about, listed, ADVICE * advises)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
