"""Tell the objects of a discriminated union apart, without comparing each with every other."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from gramway.constraints.schema.terms import TRUE, Atom, Constants, Object, Scalar, Shape, Term


class TagIndex:
    """An index of shapes by their tags. A *tag* is a required member with a const or an enum."""

    def __init__(self, shapes: list[Shape], parts: Callable[[Term], tuple[Term, ...]]) -> None:
        self._parts, self._all = parts, frozenset(range(len(shapes)))
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_value: dict[tuple[str, Scalar], set[int]] = defaultdict(set)
        for index, shape in enumerate(shapes):
            for name, values in self._tags(shape):
                self._by_name[name].add(index)
                for value in values:
                    self._by_value[name, value].add(index)

    def matching(self, shape: Shape) -> list[int]:
        """The indexes of the shapes whose tags don't rule out an overlap with this one."""
        found = self._all
        for name, values in self._tags(shape):
            alike = (found & self._by_value[name, value] for value in values)
            found = (found - self._by_name[name]).union(*alike)
        return sorted(found)

    def _tags(self, shape: Shape) -> Iterator[tuple[str, list[Scalar]]]:
        if not isinstance(shape, Object):
            return
        for name in shape.required:
            for part in self._parts(shape.fields.get(name, TRUE)):
                if isinstance(part, Atom) and part.kind is None:
                    constants = [each for each in part.holds if isinstance(each, Constants)]
                    if len(constants) == len(part.holds):
                        yield name, [value for each in constants for value in each.values]
