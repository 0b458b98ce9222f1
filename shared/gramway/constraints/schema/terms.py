"""What a schema means: logical terms over atoms, and the shapes that satisfy an atom.

A shape describes values of one kind with no logic left in it. The shapes of arrays and objects hold
terms for what is inside them, so recursion is unfolded only as far as it is needed.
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
    """One keyword: the shapes that satisfy it, and those that break it (None if none can say).

    With a `kind`, values of every other kind satisfy it.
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
    """A keyword that only the final check can enforce, on values of one kind or of all."""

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
    """All that must hold. Plain keywords come first, since they rule out many alternatives."""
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
    step: Fraction | None = None  # It is a multiple of this,
    not_steps: frozenset[Fraction] = frozenset()  # and of none of these.
    excluded: frozenset[Fraction] = frozenset()
    integer: bool = False  # Written with no fraction.
    step_pointers: tuple[str, ...] = ()


@dataclass(frozen=True)
class String:
    kind: ClassVar[str] = "string"
    text: Text = field(default_factory=Text)
    formats: frozenset[tuple[str, bool]] = frozenset()  # Names, and whether it has each.
    excluded: frozenset[str] = frozenset()
    length_pointers: tuple[str, ...] = ()
    large: tuple[tuple[str, str], ...] = ()  # Pointers, and patterns too large for an automaton.


@dataclass(frozen=True)
class Tally:
    """How many of the items from index `start` on satisfy `term`."""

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
    unique: str | None = None  # The pointer of the keyword that asks for it.

    def item(self, index: int) -> Term:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True)
class Members:
    """The members whose names satisfy one term, and a term for their values."""

    names: Term
    value: Term


@dataclass(frozen=True, eq=False)
class Object:
    kind: ClassVar[str] = "object"
    fields: Mapping[str, Term] = field(default_factory=dict)
    declared: tuple[str, ...] | None = None  # The names under `properties`, if it was given.
    # True where the schema asks for the name; false where it only serves to break another schema.
    required: Mapping[str, bool] = field(default_factory=dict)
    every: tuple[Members, ...] = ()  # Each such member's value satisfies the term.
    some: tuple[Members, ...] = ()  # There is such a member, with such a value.
    least: int = 0
    most: int | None = None
    least_pointer: str = ""

    @cached_property
    def named(self) -> dict[str, None]:
        """The names that the schema mentions by choice, in the order in which they are written."""
        asked = (name for name, by_choice in self.required.items() if by_choice)
        return dict.fromkeys((*(self.declared or ()), *asked))

    @property
    def contrived(self) -> bool:
        """Whether it needs a member that is there only to break another schema."""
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
