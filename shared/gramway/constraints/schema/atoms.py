"""Build the atom for each kind of keyword: the shapes that satisfy it, and those that break it.

`at` is always the keyword's JSON pointer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any

from gramway.constraints.schema.terms import (
    FALSE,
    TRUE,
    WHOLE_KINDS,
    Array,
    Atom,
    Bound,
    Constants,
    Members,
    Number,
    Object,
    Shape,
    Some,
    String,
    Tally,
    Term,
    all_of,
    negate,
)
from gramway.constraints.text import Text

_ONE = Fraction(1)
_KINDS = {str: "string", bool: "boolean", int: "number", Decimal: "number", type(None): "null"}


@cache
def types(*names: str) -> Atom:
    """Cached, so that schemas that give only the same types share one rule."""
    holds = [shape for kind, shape in WHOLE_KINDS.items() if kind in names]
    fails = [shape for kind, shape in WHOLE_KINDS.items() if kind not in names]
    if "integer" in names and "number" not in names:
        holds.append(Number(step=_ONE, integer=True))
        fails[fails.index(Number())] = Number(not_steps=frozenset({_ONE}))
    return Atom("#", None, holds, lambda: fails)


def constants(at: str, values: Iterable[Any]) -> Term:
    scalars: dict[str, dict[Any, None]] = defaultdict(dict)
    structures = []
    for value in values:
        if isinstance(value, dict):
            fields = {name: constants(at, [inner]) for name, inner in value.items()}
            closed = every_member(at, negate(constants(at, value)), FALSE)
            parts = [types("object"), properties(at, fields), required(at, value), closed]
            structures.append(all_of(*parts))
        elif isinstance(value, list):
            prefix = items(at, [constants(at, [inner]) for inner in value], FALSE)
            structures.append(all_of(types("array"), prefix, size(at, Array, len(value), None)))
        else:
            scalars[_KINDS[type(value)]][value] = None

    def others() -> list[Shape]:
        booleans = [value for value in (True, False) if value not in scalars["boolean"]]
        shapes: dict[str, Shape] = {
            **WHOLE_KINDS,
            "string": String(excluded=frozenset(scalars["string"])),
            "number": Number(excluded=frozenset(map(Fraction, scalars["number"]))),
            "boolean": Constants("boolean", dict.fromkeys(booleans)),
            "null": Constants("null", {} if scalars["null"] else {None: None}),
        }
        return [s for s in shapes.values() if not isinstance(s, Constants) or s.values]

    atom = Atom(at, None, [Constants(kind, found) for kind, found in scalars.items()], others)
    return Some(at, (atom, *structures)) if structures else atom


def bound(at: str, value: int | Decimal, *, low: bool, inclusive: bool) -> Atom:
    edge, beyond = Bound(Fraction(value), inclusive), Bound(Fraction(value), not inclusive)
    if low:
        return Atom(at, "number", [Number(low=edge)], lambda: [Number(high=beyond)])
    return Atom(at, "number", [Number(high=edge)], lambda: [Number(low=beyond)])


def multiple(at: str, value: int | Decimal) -> Atom:
    step = Fraction(value)
    fails = Number(not_steps=frozenset({step}), step_pointers=(at,))
    return Atom(at, "number", [Number(step=step, step_pointers=(at,))], lambda: [fails])


def text(at: str, allowed: Text) -> Atom:
    def shape(text: Text) -> String:
        return String(text, length_pointers=(at,) if text.least or text.most is not None else ())

    return Atom(at, "string", [shape(allowed)], lambda: [*map(shape, allowed.complement())])


def large_pattern(at: str, pattern: str) -> Atom:
    return Atom(at, "string", [String(large=((at, pattern),))], None)


def formatted(at: str, name: str) -> Atom:
    holds, fails = (String(formats=frozenset({(name, has)})) for has in (True, False))
    return Atom(at, "string", [holds], lambda: [fails])


def size(at: str, shape: type[Array | Object], least: int, most: int | None) -> Atom:
    def sized(least: int, most: int | None) -> Shape:
        if shape is Array:
            return Array(least=least, most=most)
        return Object(least=least, most=most, least_pointer=at)

    return _counting(at, sized, least, most)


def items(at: str, prefix: list[Term], rest: Term) -> Atom:
    def breaks() -> list[Shape]:
        early = (Array((TRUE,) * i + (negate(term),), least=i + 1) for i, term in enumerate(prefix))
        if rest is FALSE:
            return [*early, Array(least=len(prefix) + 1)]
        return [*early, Array(tallies=(Tally(at, negate(rest), start=len(prefix)),))]

    return Atom(at, "array", [Array(tuple(prefix), rest)], breaks)


def contains(at: str, term: Term, least: int, most: int | None) -> Atom:
    def tallied(least: int, most: int | None) -> Shape:
        return Array(tallies=(Tally(at, term, least, most),))

    return _counting(at, tallied, least, most)


def unique(at: str) -> Atom:
    return Atom(at, "array", [Array(unique=at)], None)


def properties(at: str, fields: Mapping[str, Term]) -> Atom:
    def breaks() -> list[Shape]:
        return [Object({name: negate(fields[name])}, required={name: False}) for name in fields]

    return Atom(at, "object", [Object(fields, tuple(fields))], breaks)


def required(at: str, names: Iterable[str]) -> Atom:
    wanted = dict.fromkeys(names, True)
    holds = Object(required=wanted)
    return Atom(at, "object", [holds], lambda: [Object({name: FALSE}) for name in wanted])


def every_member(at: str, names: Term, value: Term) -> Atom:
    fails = Object(some=(Members(names, negate(value)),))
    return Atom(at, "object", [Object(every=(Members(names, value),))], lambda: [fails])


def _counting(
    at: str, shape: Callable[[int, int | None], Shape], least: int, most: int | None
) -> Atom:
    """An atom for a count within a range. A count below or above the range breaks it."""
    holds = shape(least, most)
    fails = [shape(0, least - 1)] if least else []
    if most is not None:
        fails.append(shape(most + 1, None))
    return Atom(at, holds.kind, [holds], lambda: fails)
