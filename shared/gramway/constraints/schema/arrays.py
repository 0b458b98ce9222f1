"""Lower an array's shape."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from gramway.constraints.grammar import Ref, Repeat, Rule, Scope, Sequence, UniqueItem, reduced
from gramway.constraints.guard.search import has_values
from gramway.constraints.schema.meet import meet
from gramway.constraints.schema.terms import (
    TRUE,
    Array,
    Constants,
    Number,
    Shape,
    Tally,
    Term,
    all_of,
    negate,
)
from gramway.constraints.text import within

if TYPE_CHECKING:
    from gramway.constraints.schema.values import Values

MAX_STEPS = 6_000  # Enough for every order of ten different items.


class _Progress(NamedTuple):
    """How far an array has got, which is all that the rest of it depends on."""

    length: int
    # For each of the shape's tallies, the items so far that count toward it.
    counts: tuple[int, ...]
    used: frozenset[tuple[str, object]]  # The constants already used, each with its kind.


# From each state, the items that may come next, with the states that they lead to. An item is a
# term, or else the text of a constant.
_Steps = dict[_Progress, list[tuple[Term | Sequence, _Progress]]]


class Arrays:
    def __init__(self, values: "Values") -> None:
        self._values, self._grammar, self._solver = values, values.grammar, values.solver
        self._comma, (self._opening, self._closing) = values.comma, values.brackets

    def lower(self, shape: Array) -> Rule:
        if shape.most is not None and shape.most < 2:
            shape = replace(shape, unique=None)
        if not shape.unique:
            return [(self._opening, self._unguarded(shape))]
        needs = self._needs(shape)

        def body() -> Rule:
            item = UniqueItem("", self._values.as_json)
            met = [has_values(self._grammar, rule, item, count) for rule, count in needs or ()]
            if False in met and not shape.prefix:
                return []
            if needs is not None and all(met):
                steps = self._explore(shape, listing=False) if shape.tallies else {}
                if steps is not None:
                    rest = self._remembering(shape, steps) if steps else self._plain(shape, 0)
                    return [(self._grammar.guarded(Scope(), rest),)]
            return [(self._unguarded(shape),)]

        # The body is late, so that the items' rules are built and their values can be counted.
        return [(self._opening, self._grammar.rule((self, shape), body, late=True))]

    def _needs(self, shape: Array) -> list[tuple[Ref, int]] | None:
        """For a `uniqueItems` array: items' rules, and how many different values each must match.

        The guard looks ahead only to the end of the current item. If these counts are met, no
        choice of one item can leave a later one without a value. Returns None if counting can't
        prove that.
        """
        needs = [(shape.item(i), i + 1) for i in range(min(shape.least, len(shape.prefix)))]
        needs += [(shape.rest, shape.least)] * (shape.least > len(shape.prefix))
        for tally in shape.tallies:
            if len(shape.tallies) > 1 or shape.prefix or tally.start or tally.most is not None:
                return None
            needs.append((all_of(shape.rest, tally.term), tally.least))
        return [(self._values.of(term), count) for term, count in needs if count > 1]

    def _unguarded(self, shape: Array) -> Ref:
        """What follows the opening bracket, enforced as far as is possible without the guard."""
        if not shape.unique and not shape.tallies:
            return self._plain(shape, 0)
        if steps := self._explore(shape, listing=bool(shape.unique)):
            return self._remembering(shape, steps)
        if shape.unique:
            self._solver.unmasked[shape.unique] = None
            return self._unguarded(replace(shape, unique=None))
        self._solver.unmasked.update(dict.fromkeys(tally.pointer for tally in shape.tallies))
        return self._unguarded(replace(shape, tallies=()))

    def _item(self, shape: Array, term: Term, length: int) -> Sequence:
        """An item that comes after `length` others, with its comma."""
        comma, item = self._comma if length else "", self._values.of(term)
        if not shape.unique:
            return comma, item
        return (self._grammar.guarded(UniqueItem(comma, self._values.as_json), comma, item),)

    def _plain(self, shape: Array, length: int) -> Ref:
        """The rest of an array after `length` items, where only the count of items matters."""

        def body() -> Iterator[Sequence]:
            if length >= shape.least:
                yield (self._closing,)
            if not within(length + 1, 0, shape.most):
                return
            first = self._item(shape, shape.item(length), length)
            if length < len(shape.prefix):
                yield (*first, self._plain(shape, length + 1))
            else:
                least, most = max(shape.least - length - 1, 0), reduced(shape.most, length + 1)
                another = self._grammar.group(self._item(shape, shape.rest, length + 1))
                yield (*first, Repeat(another, least, most, unambiguous=True), self._closing)

        return self._grammar.rule((self, shape, length), body)

    def _remembering(self, shape: Array, steps: _Steps, at: _Progress | None = None) -> Ref:
        """The rest of an array from the state `at`, with one rule for each state in `steps`."""
        at = at or next(iter(steps))

        def body() -> Iterator[Sequence]:
            counts = zip(at.counts, shape.tallies, strict=True)
            if at.length >= shape.least and all(n >= tally.least for n, tally in counts):
                yield (self._closing,)
            for item, then in steps[at]:
                rest = self._remembering(shape, steps, then)
                if isinstance(item, tuple):
                    yield (self._comma if at.length else "", *item, rest)
                else:
                    yield (*self._item(shape, item, at.length), rest)

        return self._grammar.rule((self, shape, at), body)

    def _explore(self, shape: Array, *, listing: bool) -> _Steps | None:
        """All the states of the array and the steps between them, or None if there are too many.

        With `listing`, uniqueness is built into the states: each step is an unused constant.
        """
        guarded = bool(shape.unique) and not listing
        start = _Progress(0, (0,) * len(shape.tallies), frozenset())
        starts = (tally.start for tally in shape.tallies)
        horizon = max(1, len(shape.prefix), shape.most or shape.least, *starts)
        steps: _Steps = {start: []}
        todo, size = [start], 0
        for at in todo:
            if not within(at.length + 1, 0, shape.most):
                continue
            counts = zip(at.counts, shape.tallies, strict=True)
            for way in product(*(_ways(tally, n, at.length, guarded) for n, tally in counts)):
                term = all_of(shape.item(at.length), *(term for term, _ in way))
                then = _Progress(min(at.length + 1, horizon), tuple(n for _, n in way), at.used)
                found = self._unused(term, then) if listing else [(term, then)]
                if found is None or (size := size + len(found) + (not found)) > MAX_STEPS:
                    return None
                steps[at] += found
                for _, then in found:
                    if then not in steps:
                        steps[then] = []
                        todo.append(then)
        return steps

    def _unused(self, term: Term, at: _Progress) -> list[tuple[Term | Sequence, _Progress]] | None:
        """A step for each of the term's values not yet used, if they can be listed."""
        found: list[tuple[Term | Sequence, _Progress]] = []
        for shape in map(_listed, self._solver.shapes(term)):
            if not isinstance(shape, Constants):
                return None
            for value in shape.values:
                if (key := (shape.kind, value)) not in at.used:
                    found.append((self._values.constant(value), at._replace(used=at.used | {key})))
        return found


def _listed(shape: Shape) -> Shape:
    """A short range of integers as constants, and any other shape as it is."""
    if isinstance(shape, Number) and shape.integer and shape.low and shape.high:
        first, last = math.floor(shape.low.value), math.ceil(shape.high.value)
        if last - first <= MAX_STEPS:
            candidates = Constants("number", dict.fromkeys(range(first, last + 1)))
            return meet(candidates, shape) or Constants("number", {})
    return shape


def _ways(tally: Tally, count: int, index: int, guarded: bool) -> list[tuple[Term, int]]:
    """The next item's options for one tally: the term that it satisfies, and the count after it."""
    if index < tally.start or (tally.most is None and count >= tally.least):
        return [(TRUE, count)]
    if tally.most is None and not guarded:
        # With no maximum, an item that matches may go uncounted, which avoids negating the term.
        # But not under a guard, since such an item would use up a value that is needed later.
        return [(tally.term, count + 1), (TRUE, count)]
    has_room = within(count + 1, 0, tally.most)
    return [(negate(tally.term), count)] + [(tally.term, count + 1)] * has_room
