"""Lower a term to the rule for one JSON value. Whitespace is fixed, as in {"a": 1, "b": 2}."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal

from gramway.constraints.faults import UnmaskableError
from gramway.constraints.grammar import Atom, Grammar, Ref, Rule, Sequence
from gramway.constraints.schema import numbers
from gramway.constraints.schema.arrays import Arrays
from gramway.constraints.schema.objects import Objects
from gramway.constraints.schema.solver import Solver
from gramway.constraints.schema.strings import Strings, quoted
from gramway.constraints.schema.terms import (
    All,
    Array,
    Constants,
    Number,
    Object,
    Scalar,
    String,
    Term,
)
from gramway.constraints.writer import Writer

_encode = json.JSONEncoder(ensure_ascii=False).encode


class Values:
    """A subclass can spell values in another way, as some models do in their tool calls."""

    braces, brackets, comma = ("{", "}"), ("[", "]"), ", "
    sorts_keys = False
    as_json: Callable[[str], str] = str  # Converts a value from this class's notation to JSON.

    def __init__(self, grammar: Grammar, solver: Solver, *, extra_properties: bool) -> None:
        self.grammar, self.solver, self.extra_properties = grammar, solver, extra_properties
        self._strings = Strings(quoted(grammar), '"', solver.unmasked)
        self._plain = Writer(grammar)
        self.arrays, self.objects = Arrays(self), Objects(self)

    def of(self, term: Term) -> Ref:
        outer, self.grammar.place = self.grammar.place, term.pointer
        key = self, All(self.solver.parts(term))
        ref = self.grammar.rule(key, lambda: self._alternatives(term))
        self.grammar.place = outer
        return ref

    def constant(self, value: Scalar) -> Sequence:
        if isinstance(value, Decimal):
            return (f"{value:f}",)
        return (_encode(value),)

    def string(self, shape: String) -> Rule:
        return self._strings.lower(shape)

    def key(self, name: str) -> Atom:
        """All that comes before a member's value."""
        return _encode(name) + ": "

    def keys(self, names: String) -> Rule:
        """Like `key`, for names that the model chooses."""
        return [(*key, ": ") for key in self.string(names)]

    def member(self, name: str | None, term: Term) -> Ref:
        """What follows a key. `name` is None if the model chooses it."""
        return self.of(term)

    def _alternatives(self, term: Term) -> Iterator[Sequence]:
        shapes = self.solver.shapes(term)
        yield from self.objects.lower([shape for shape in shapes if isinstance(shape, Object)])
        for shape in shapes:
            match shape:
                case Constants():
                    yield from map(self.constant, shape.values)
                case Number():
                    yield from self._number(shape)
                case String():
                    yield from self.string(shape)
                case Array():
                    yield from self.arrays.lower(shape)

    def _number(self, shape: Number) -> Rule:
        try:
            return numbers.lower(shape, self._plain)
        except UnmaskableError:
            self.solver.unmasked.update(dict.fromkeys(shape.step_pointers))
            return numbers.lower(replace(shape, step=None, not_steps=frozenset()), self._plain)
