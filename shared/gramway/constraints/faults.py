"""The ways in which lowering fails, each naming the place in the constraint."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gramway.errors import Code, GramwayError


class TooLargeError(Exception):
    """A pass ran out of its budget. Whoever knows the place turns this into `too_complex`."""


class UnmaskableError(Exception):
    """No grammar can hold this part of a constraint."""


class PartError(GramwayError):
    """A refusal that some parts of a constraint cause, and that would go if they did."""

    places: tuple[str, ...] = ()
    tool: str | None = None

    def at(self, *places: str) -> "PartError":
        self.places = places
        return self


@dataclass(frozen=True)
class Cause:
    """Why nothing satisfies a constraint."""

    place: str
    reason: str = "look for parts that contradict each other, or recursion with no way out"
    keywords: tuple[str, ...] = ()  # Pointers to those at fault, where they are known.


def too_complex(place: str, reason: object) -> GramwayError:
    message = f"The constraint is too complex at {place}: {reason}. Simplify that part."
    return PartError(Code.CONSTRAINT_TOO_COMPLEX, message).at(place)


def invalid(place: str, reason: object) -> PartError:
    message = f"The constraint is invalid at {place}: {reason}."
    return PartError(Code.INVALID_CONSTRAINT, message).at(place)


def unsatisfiable(what: str, cause: Cause) -> GramwayError:
    message = f"No {what} can satisfy the constraint. At {cause.place}, {cause.reason}."
    return PartError(Code.UNSATISFIABLE_CONSTRAINT, message).at(*cause.keywords or [cause.place])


def unenforceable(pointers: Iterable[str]) -> GramwayError:
    return GramwayError(
        Code.UNENFORCEABLE_KEYWORD,
        f"No mask can enforce {', '.join(list(pointers)[:10])}. Remove it, or have it checked "
        "at the end: set strict to false, or start the gateway with --lenient.",
    )


def over_limit(what: str, limit: int, flag: str) -> GramwayError:
    return GramwayError(Code.LIMIT_EXCEEDED, f"{what}: the limit is {limit:,} ({flag}).")


def child(pointer: str, *steps: str | int) -> str:
    """The JSON pointer to a place below `pointer`."""
    for step in steps:
        pointer += "/" + str(step).replace("~", "~0").replace("/", "~1")
    return pointer


@contextmanager
def blaming(tool: str | None) -> Iterator[None]:
    """Name a tool in the errors that its input causes."""
    try:
        yield
    except GramwayError as error:
        if tool is None:
            raise
        error.message, error.param = f"In the tool {tool}: {error.message}", "tools"
        if isinstance(error, PartError):
            error.tool = tool
        raise
