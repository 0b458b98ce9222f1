"""Work out which members an object's shape allows, and describe them as a `Layout`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gramway.constraints.grammar import Ref, Rule
from gramway.constraints.schema import atoms, layout, strings
from gramway.constraints.schema.layout import Layout, Member
from gramway.constraints.schema.meet import meet
from gramway.constraints.schema.terms import (
    FALSE,
    TRUE,
    Constants,
    Members,
    Object,
    String,
    Term,
    all_of,
    negate,
)

if TYPE_CHECKING:
    from gramway.constraints.schema.values import Values

# With more groups of names than this, a group that one pattern covers isn't split by another.
MAX_OVERLAPS = 32

_STRING = atoms.types("string")


class Objects:
    def __init__(self, values: "Values") -> None:
        self._values, self._grammar, self._solver = values, values.grammar, values.solver
        self._extra_properties = values.extra_properties

    def lower(self, shapes: list[Object]) -> Rule:
        """Lower the objects that one value may be."""
        settled = [each for shape in shapes for each in self._witnessed(shape)]
        if not self._extra_properties and len(settled) > 1:
            plain = [s for s in settled if not s.contrived and self._solver.is_viable(s)]
            settled = plain or settled
        rules = layout.lower([self._layout(shape) for shape in settled], self._grammar)
        return [(self._values.braces[0], rule) for rule in rules]

    def _witnessed(self, shape: Object) -> Iterator[Object]:
        """Replace each "some member must..." in the shape by requiring a particular member.

        Yields one shape for each name that could serve.
        """
        if not shape.some:
            yield shape
            return
        wanted, rest = shape.some[0], replace(shape, some=shape.some[1:])
        solver = self._solver
        names = [n for n in {**shape.fields, **shape.required} if solver.admits(wanted.names, n)]
        if any(
            name in shape.required
            and solver.is_empty(all_of(solver.member(shape, name), negate(wanted.value)))
            for name in names
        ):
            yield from self._witnessed(rest)
            return
        for group in self._groups(shape, closed=False):
            names += self._example(all_of(group.names, wanted.names))
        for name in names:
            named = meet(rest, Object({name: wanted.value}, required={name: False}))
            if isinstance(named, Object) and solver.is_viable(named):
                yield from self._witnessed(named)

    def _example(self, names: Term) -> list[str]:
        for shape in self._solver.shapes(names):
            if isinstance(shape, Constants):
                return [str(name) for name in shape.values]
            for text in strings.texts(shape) if isinstance(shape, String) else ():
                if (example := text.example()) is not None:
                    return [example]
        return []

    def _layout(self, shape: Object) -> Layout:
        solver, values = self._solver, self._values
        closed = not self._extra_properties and shape.declared is not None
        if closed and shape.least > len(shape.required):
            closed = shape.least <= self._possible(shape, shape.named)
        names = {**shape.named, **shape.required, **({} if closed else shape.fields)}
        others = []
        for group in self._groups(shape, closed):
            keys: Rule = []
            for allowed in solver.shapes(group.names):
                # Listed names become ordinary members, so they can't be repeated.
                if isinstance(allowed, Constants):
                    names.update(dict.fromkeys(map(str, allowed.values)))
                elif isinstance(allowed, String):
                    keys += values.keys(allowed)
            others += [(*key, values.member(None, group.value)) for key in keys]
        members = tuple(
            Member(values.key(name), values.member(name, term), name in shape.required)
            for name in (sorted(names, key=str.lower) if values.sorts_keys else names)
            if (term := solver.member(shape, name)) is not FALSE or name in shape.required
        )
        # A grammar can't keep names of the model's choosing from repeating, so together they count
        # as only one toward `minProperties`.
        least = shape.least
        if others and least > 1 and least > self._possible(shape, names) + 1:
            solver.unmasked[shape.least_pointer] = None
            least = 0
        other: Ref | None = self._grammar.group(*others) if others else None
        return Layout(members, other, least, shape.most, values.comma, values.braces[1])

    def _possible(self, shape: Object, names: Iterable[str]) -> int:
        return sum(not self._solver.is_empty(self._solver.member(shape, name)) for name in names)

    def _groups(self, shape: Object, closed: bool) -> list[Members]:
        """The names that the shape doesn't mention, grouped by what their values must satisfy."""
        if closed and all(rule.value is FALSE for rule in shape.every):
            return []
        mentioned = atoms.constants("#", {**shape.fields, **shape.required})
        rules = sorted(shape.every, key=lambda rule: rule.value is not FALSE)
        groups: list[tuple[Members, bool]] = [(Members(_STRING, TRUE), False)]
        for rule in rules:
            split = []
            for group, covered in groups:
                if rule.value is not FALSE and not (covered and len(groups) > MAX_OVERLAPS):
                    names, value = all_of(group.names, rule.names), all_of(group.value, rule.value)
                    split.append((Members(names, value), True))
                outside = all_of(group.names, negate(rule.names))
                split.append((Members(outside, group.value), covered))
            groups = [pair for pair in split if not self._solver.is_empty(pair[0].names)]
        return [
            Members(all_of(group.names, negate(mentioned)), group.value)
            for group, covered in groups
            if covered or not closed
        ]
