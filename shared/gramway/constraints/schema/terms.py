"""What a schema means, as terms and shapes.

A *term* is a boolean formula (`All`, `Some`, `Not`) over *atoms*, and an atom is one keyword, such
as `"minimum": 3`. A *shape* is a set of values of one JSON type, with no logic left in it, such as
"a number from 3 up". The shapes of arrays and objects hold terms for their contents, so a recursive
schema is expanded only as far as needed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

from gramway.constraints.text import Text

Scalar = None | bool | int | Decimal | str


@dataclass(frozen=True, eq=False)
class Subschema:
    """All of a schema's keywords, read when first needed."""

    pointer: str
    read: Callable[[], list["Term"]]

    @cached_property
    def parts(self) -> list["Term"]:
        return self.read()


@dataclass(frozen=True)
class All:
    parts: tuple["Term", ...]

    @property
    def pointer(self) -> str:
        return self.parts[-1].pointer if self.parts else "#"


@dataclass(frozen=True)
class Not:
    part: "Term"

    @property
    def pointer(self) -> str:
        return self.part.pointer


@dataclass(frozen=True, eq=False)
class Some:
    """At least one of the parts, or exactly one."""

    pointer: str
    parts: tuple["Term", ...]
    exclusive: bool = False


@dataclass(frozen=True, eq=False)
class Atom:
    """One keyword, as the shapes that satisfy it (`holds`) and those that break it (`fails`).

    `breaks` computes the latter, and is None if shapes can't express them. If `kind` is set, the
    keyword applies only to that JSON type, and values of any other type satisfy it.
    """

    pointer: str
    kind: str | None
    holds: list["Shape"]
    breaks: Callable[[], list["Shape"]] | None

    @cached_property
    def fails(self) -> list["Shape"] | None:
        return self.breaks() if self.breaks else None


@dataclass(frozen=True, eq=False)
class Unmasked:
    """A keyword that is only checked on the finished answer. `kind` is as in `Atom`."""

    pointer: str
    kind: str | None = None


Term = Subschema | All | Not | Some | Atom | Unmasked

TRUE = All(())
FALSE = Not(TRUE)


def all_of(*terms: Term) -> Term:
    telling = [term for term in terms if term is not TRUE]
    if len(telling) == 1 and isinstance(telling[0], (Subschema, Atom)):
        return telling[0]
    parts: dict[Term, None] = {}
    for term in telling:
        parts.update(dict.fromkeys(term.parts if isinstance(term, All) else [term]))
    if FALSE in parts:
        return FALSE
    if not parts:
        return TRUE
    return next(iter(parts)) if len(parts) == 1 else All(tuple(parts))


def negate(term: Term) -> Term:
    return term.part if isinstance(term, Not) else Not(term)


def conjuncts(term: Term) -> tuple[Term, ...]:
    """Flatten a term into the parts that must all hold.

    Atoms come first, since they rule out many alternatives.
    """
    plain: list[Term] = []
    others: list[Term] = []
    stack, seen = [term], set()
    while stack:
        if (part := stack.pop()) not in seen:
            seen.add(part)
            if isinstance(part, (Subschema, All)):
                stack += reversed(part.parts)
            else:
                (plain if isinstance(part, Atom) else others).append(part)
    return *plain, *others


@dataclass(frozen=True, eq=False)
class Constants:
    kind: str
    values: Mapping[Scalar, None]  # An ordered set.


@dataclass(frozen=True)
class Bound:
    value: Fraction
    inclusive: bool


@dataclass(frozen=True)
class Number:
    kind: ClassVar[str] = "number"
    low: Bound | None = None
    high: Bound | None = None
    step: Fraction | None = None  # The number must be a multiple of this.
    not_steps: frozenset[Fraction] = frozenset()  # It must not be a multiple of any of these.
    excluded: frozenset[Fraction] = frozenset()
    integer: bool = False  # Whether it must be written with no decimal point.
    step_pointers: tuple[str, ...] = ()  # The keywords to report if the steps can't be enforced.


@dataclass(frozen=True)
class String:
    kind: ClassVar[str] = "string"
    text: Text = field(default_factory=Text)
    # Each is a format's name, and whether the string must have it (True) or must not.
    formats: frozenset[tuple[str, bool]] = frozenset()
    excluded: frozenset[str] = frozenset()
    length_pointers: tuple[str, ...] = ()  # The keywords to report if the length can't be enforced.
    # Patterns too large for an automaton, each as (pointer, pattern).
    large: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Tally:
    """From `least` to `most` of the items from index `start` on must satisfy `term`."""

    pointer: str
    term: Term
    least: int = 1
    most: int | None = None
    start: int = 0


@dataclass(frozen=True)
class Array:
    kind: ClassVar[str] = "array"
    prefix: tuple[Term, ...] = ()
    rest: Term = TRUE
    least: int = 0
    most: int | None = None
    tallies: tuple[Tally, ...] = ()
    unique: str | None = None  # If the items must be unique, the pointer of `uniqueItems`.

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True)
class Members:
    """A rule for the values of the members whose names satisfy `names`."""

    names: Term
    value: Term


@dataclass(frozen=True, eq=False)
class Object:
    kind: ClassVar[str] = "object"
    fields: Mapping[str, Term] = field(default_factory=dict)
    declared: tuple[str, ...] | None = None  # The names under `properties`, if it was given.
    # The names that must be present. True if the schema asks for the name, and False if it is
    # needed only to make another schema fail, as under `not` or `oneOf`.
    required: Mapping[str, bool] = field(default_factory=dict)
    every: tuple[Members, ...] = ()  # Every member with such a name must have such a value.
    some: tuple[Members, ...] = ()  # At least one member must have such a name and such a value.
    least: int = 0
    most: int | None = None
    least_pointer: str = ""  # The keyword to report if `least` can't be enforced.

    @cached_property
    def named(self) -> dict[str, None]:
        """The names that the schema itself declares or requires, in the order written."""
        asked = (name for name, by_choice in self.required.items() if by_choice)
        return dict.fromkeys((*(self.declared or ()), *asked))

    @property
    def contrived(self) -> bool:
        """Whether it needs a member whose only purpose is to make another schema fail."""
        return bool(self.some) or any(name not in self.named for name in self.required)


Shape = Constants | Number | String | Array | Object

WHOLE_KINDS: dict[str, Shape] = {
    "object": Object(),
    "array": Array(),
    "string": String(),
    "number": Number(),
    "boolean": Constants("boolean", {True: None, False: None}),
    "null": Constants("null", {None: None}),
}
