"""Explain why no text satisfies a constraint. This runs only after lowering has shown that."""

from collections.abc import Iterable

from gramway.constraints import gbnf
from gramway.constraints.faults import Cause
from gramway.constraints.regex.mistakes import why_empty
from gramway.constraints.schema import atoms
from gramway.constraints.schema.contradiction import contradiction
from gramway.constraints.schema.terms import TRUE
from gramway.limits import ConstraintLimits
from gramway.protocol import Choice, Constraint, Gbnf, JsonSchema, Regex, Tool


def find(
    constraint: Constraint, place: str, limits: ConstraintLimits, tokens: gbnf.TokenNames
) -> Cause:
    """`place` is the part of the constraint whose rule matches no text."""
    match constraint:
        case JsonSchema(source):
            return contradiction(source, limits, TRUE, place)
        case Gbnf(source):
            return gbnf.empty_class(source, tokens, place) or Cause(place)
        case Regex(pattern):
            return Cause(place, why_empty(pattern))
        case Choice():
            return Cause(place, "there is nothing to choose from")
    return Cause(place)


def in_tool(tools: Iterable[Tool], limits: ConstraintLimits, name: str | None, place: str) -> Cause:
    """Like `find`, for the input of the tool with this name."""
    match next((tool.input for tool in tools if tool.name == name), None):
        case JsonSchema(source):
            return contradiction(source, limits, atoms.types("object"), place)
        case Regex(pattern):
            return Cause("the regex", why_empty(pattern))
    return Cause(place)
