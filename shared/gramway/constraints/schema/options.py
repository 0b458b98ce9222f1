"""Find the fixed options that a schema gives for a value in an answer, as an enum does."""

from collections.abc import Sequence
from functools import lru_cache

from gramway.constraints import schema
from gramway.constraints.grammar import Grammar
from gramway.constraints.schema.solver import Solver
from gramway.constraints.schema.terms import Array, Constants, Object, Scalar, Term
from gramway.limits import ConstraintLimits
from gramway.protocol import JsonSchema

Path = tuple[str | int, ...]
Listed = tuple[Scalar, ...]


def listed(constraint: JsonSchema, limits: ConstraintLimits, paths: Sequence[Path]) -> list[Listed]:
    """The options at each path. Empty where the value is free, or has only one option."""
    solver, root = _read(constraint, limits)
    # A cache, so that the items of an array share the work.
    by_terms: dict[tuple[Term, ...], Listed] = {}
    places = [_terms(solver, root, path) for path in paths]
    for terms in dict.fromkeys(places):
        shapes = [shape for term in terms for shape in solver.shapes(term)]
        constants = [shape for shape in shapes if isinstance(shape, Constants)]
        values = tuple(value for shape in constants for value in shape.values)
        is_free = any(not isinstance(shape, Constants | Array | Object) for shape in shapes)
        by_terms[terms] = () if is_free or len(values) < 2 else values
    return [by_terms[terms] for terms in places]


@lru_cache(maxsize=32)
def _read(constraint: JsonSchema, limits: ConstraintLimits) -> tuple[Solver, Term]:
    _, values, term = schema.read(constraint, limits, Grammar(), {})
    return values.solver, term


def _terms(solver: Solver, root: Term, path: Path) -> tuple[Term, ...]:
    """The terms for the value at `path`. It satisfies at least one of them."""
    terms: tuple[Term, ...] = (root,)
    for step in path:
        shapes = [shape for term in terms for shape in solver.shapes(term)]
        if isinstance(step, int):
            inner = [shape.item(step) for shape in shapes if isinstance(shape, Array)]
        else:
            objects = [shape for shape in shapes if isinstance(shape, Object)]
            naming = [shape for shape in objects if step in shape.fields]
            inner = [solver.member(shape, step) for shape in naming or objects]
        terms = tuple(dict.fromkeys(inner))
    return terms
