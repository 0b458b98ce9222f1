"""Reduce a term to a union of shapes, by intersection and complement."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from gramway.constraints.faults import TooLargeError, too_complex
from gramway.constraints.schema.meet import meet
from gramway.constraints.schema.tags import TagIndex
from gramway.constraints.schema.terms import (
    TRUE,
    WHOLE_KINDS,
    All,
    Array,
    Atom,
    Constants,
    Not,
    Object,
    Scalar,
    Shape,
    Some,
    Subschema,
    Term,
    Unmasked,
    all_of,
    conjuncts,
    negate,
)
from gramway.constraints.schema.thinning import opens, thin, unsplit

# With more shapes than this for one value, the contrived ones are dropped (see `thinning`).
CROWD = 24
# They are dropped from the start if a `oneOf` branch overlaps more other branches than this.
RIVALS = 3
MAX_SHAPES = 256  # With more than this, the keyword that multiplies them is left unmasked.


class Solver:
    """Finds shapes whose values all satisfy a term, except for the keywords in `unmasked`.

    It may drop contrived shapes, so finding none doesn't prove that a term has no value. That takes
    the second solver, `wide`, which may allow too much but never loses a value.
    """

    def __init__(self, unmasked: dict[str, None], steps: int, *, is_wide: bool = False) -> None:
        self.unmasked, self._steps = unmasked, steps
        self.wide: Solver = self if is_wide else Solver({}, steps, is_wide=True)
        self._place = "#"  # The latest `anyOf` or the like, which is blamed if the steps run out.
        self._empty: dict[Term, bool] = {}
        self.shapes = cache(self._shapes)
        self.admits = cache(self._admits)
        self.parts: Callable[[Term], tuple[Term, ...]] = cache(conjuncts)

    def _shapes(self, term: Term) -> list[Shape]:
        wholes: Iterable[Shape] = WHOLE_KINDS.values()
        match self.parts(term):
            case (Atom(kind=None, holds=holds), *_):  # A type or an enum rules out whole kinds.
                kinds = {shape.kind for shape in holds}
                wholes = [whole for whole in wholes if whole.kind in kinds]
        return [found for whole in wholes for found in self.refine(whole, term)]

    def _admits(self, names: Term, name: str) -> bool:
        return bool(self.refine(Constants("string", {name: None}), names))

    def member(self, shape: Object, name: str) -> Term:
        """What the value of the member `name` must satisfy."""
        covering = [rule.value for rule in shape.every if self.admits(rule.names, name)]
        return all_of(shape.fields.get(name, TRUE), *covering)

    def is_empty(self, term: Term) -> bool:
        """True only if no value satisfies the term."""
        wide = self.wide
        if (empty := wide._empty.get(term)) is None:
            # Until it is known, assume it is not empty, in case the term is recursive.
            wide._empty[term] = False
            wide._empty[term] = empty = not any(map(wide.is_viable, wide.shapes(term)))
        return empty

    def is_viable(self, shape: Shape) -> bool:
        """False only if no value has the shape."""
        if isinstance(shape, Object):
            self._spend(len(shape.required))
            return not any(self.is_empty(self.member(shape, name)) for name in shape.required)
        if isinstance(shape, Array):
            needed = [shape.item(i) for i in range(min(shape.least, len(shape.prefix) + 1))]
            for tally in shape.tallies:
                if tally.least and tally.start >= len(shape.prefix):
                    needed.append(all_of(shape.rest, tally.term))
            return not any(map(self.is_empty, needed))
        return True

    def refine(self, shape: Shape, term: Term, holds: bool = True) -> list[Shape]:
        """The parts of `shape` for which the term holds, or for which it fails."""
        match term:
            case Atom():
                return self._atom(shape, term, holds)
            case Not(part):
                return self.refine(shape, part, not holds)
            case Unmasked(pointer, kind):
                if kind not in (None, shape.kind):
                    return [shape] if holds else []
                self.unmasked[pointer] = None
                return [shape]
            case Subschema() | All():
                if holds:
                    return self._every(shape, self.parts(term))
                return self._either(shape, map(negate, self.parts(term)))
            case Some():
                return self._some(shape, term, holds)

    def _some(self, shape: Shape, term: Some, holds: bool) -> list[Shape]:
        self._place = self.wide._place = term.pointer
        self._spend(1)
        parts = term.parts
        if holds:
            return self._exactly_one(shape, term) if term.exclusive else self._either(shape, parts)
        none = all_of(*map(negate, parts))
        pairs = (all_of(a, b) if a != b else a for i, a in enumerate(parts) for b in parts[:i])
        return self._either(shape, (none, *pairs) if term.exclusive else [none])

    def _atom(self, shape: Shape, atom: Atom, holds: bool) -> list[Shape]:
        if atom.kind not in (None, shape.kind):
            return [shape] if holds else []
        try:
            others = atom.holds if holds else atom.fails
            if others is None:
                self.unmasked[atom.pointer] = None
                return [shape]
            self._spend(len(others), shape)
            found = [both for b in others if b.kind == shape.kind and (both := meet(shape, b))]
        except TooLargeError as error:
            raise too_complex(atom.pointer, error) from None
        return found if holds else self._union(shape, found)

    def _every(
        self, shape: Shape, terms: Iterable[Term], blame: str = "", crowded: bool = False
    ) -> list[Shape]:
        shapes = [shape]
        for term in terms:
            if len(shapes) == 1 and not crowded:
                if not (shapes := self.refine(shapes[0], term)):
                    break
                continue
            found = [self.refine(each, term) for each in shapes]
            if crowded or (len(shapes) > 1 and sum(map(len, found)) > CROWD):
                found = unsplit(shapes, found) if self.wide is self else thin(shapes, found)
                if sum(map(len, found)) > max(MAX_SHAPES, len(shapes) + max(map(len, found))):
                    self.unmasked[blame or term.pointer] = None
                    continue
            shapes = [each for group in found for each in group]
            if not shapes:
                break
        return shapes

    def _either(self, shape: Shape, terms: Iterable[Term]) -> list[Shape]:
        return self._union(shape, [each for term in terms for each in self.refine(shape, term)])

    def _union(self, whole: Shape, shapes: list[Shape]) -> list[Shape]:
        """Simplify a union of parts of `whole`: join constants, drop empty and repeated shapes."""
        if len(shapes) < 2:
            return shapes
        if any(s is whole for s in shapes) and not any(opens(whole, s) for s in shapes):
            return [whole]
        values = {v: None for each in shapes if isinstance(each, Constants) for v in each.values}
        others: list[Shape] = [
            s for s in dict.fromkeys(shapes) if not isinstance(s, Constants) and self.is_viable(s)
        ]
        return [Constants(whole.kind, values), *others] if values else others

    def _exactly_one(self, shape: Shape, term: Some) -> list[Shape]:
        """`oneOf`: each branch minus the others.

        Subtracting is costly, so it is skipped for the branches that provably don't overlap.
        """
        by_value: dict[Scalar, list[int]] = defaultdict(list)
        by_shape: list[tuple[int, Shape]] = []
        for number, part in enumerate(term.parts):
            for each in self.wide.refine(shape, part):
                if isinstance(each, Constants):
                    for value in each.values:
                        by_value[value].append(number)
                else:
                    by_shape.append((number, each))
        tags = TagIndex([each for _, each in by_shape], self.parts)
        found = []
        for number, part in enumerate(term.parts):
            for each in self.refine(shape, part):
                near = (by_shape[index] for index in tags.matching(each))
                rivals = {n for n, other in near if n != number and self._may_meet(each, other)}
                values = each.values if isinstance(each, Constants) else by_value
                rivals.update(n for value in values for n in by_value[value] if n != number)
                others = [negate(term.parts[n]) for n in sorted(rivals)]
                found += self._every(each, others, term.pointer, crowded=len(others) > RIVALS)
        return self._union(shape, found)

    def _may_meet(self, a: Shape, b: Shape) -> bool:
        self._spend(1, a)
        try:
            both = meet(a, b)
        except TooLargeError:
            return True
        return both is not None and self.is_viable(both)

    def _spend(self, steps: int, shape: Shape | None = None) -> None:
        self._steps -= steps * (1 + len(shape.fields) // 16 if isinstance(shape, Object) else 1)
        if self._steps < 0:
            raise too_complex(self._place, "its alternatives multiply")
