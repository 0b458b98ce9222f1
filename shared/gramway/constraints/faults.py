"""The errors that lowering raises. Each names the part of the constraint that caused it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gramway.errors import Code, GramwayError


class TooLargeError(Exception):
    """A size limit was exceeded. A caller that knows the place turns this into `too_complex`."""


class UnmaskableError(Exception):
    """No grammar can express this part of a constraint."""


class PartError(GramwayError):
    """An error caused by particular parts of a constraint, which `places` points to.

    Removing those parts would remove the error. `schema.loosening` relies on that.
    """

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
    keywords: tuple[str, ...] = ()  # JSON pointers to the keywords at fault, if known.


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
    """Add the tool's name to any error raised inside. With None, errors pass unchanged."""
    try:
        yield
    except GramwayError as error:
        if tool is None:
            raise
        error.message, error.param = f"In the tool {tool}: {error.message}", "tools"
        if isinstance(error, PartError):
            error.tool = tool
        raise
