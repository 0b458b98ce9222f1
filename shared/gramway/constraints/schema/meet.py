"""The intersection of two shapes of one kind."""

import math
from fractions import Fraction
from typing import Any, TypeVar

from gramway.constraints.regex.spelling import engine
from gramway.constraints.schema.terms import (
    FALSE,
    TRUE,
    Array,
    Bound,
    Constants,
    Number,
    Object,
    Shape,
    String,
    all_of,
)
from gramway.constraints.schema.validator import has_format
from gramway.constraints.text import lesser, within

T = TypeVar("T")


def meet(a: Shape, b: Shape) -> Shape | None:
    """Intersect two shapes. None if clearly empty, and `a` itself if `b` clearly adds nothing."""
    if a is b:
        return a
    both: Shape | None
    match a, b:
        case Constants(), _:
            return _constants(a, b)
        case _, Constants():
            return _constants(b, a)
        case Number(), Number():
            both = _numbers(a, b)
        case String(), String():
            both = _strings(a, b)
        case Array(), Array():
            both = _arrays(a, b)
        case Object(), Object():
            return _objects(a, b)
        case _:
            raise TypeError("shapes of different kinds do not meet")
    return a if both == a else both


def _constants(a: Constants, b: Shape) -> Constants | None:
    if isinstance(b, Constants):
        fewer, more = sorted((a.values, b.values), key=len)
        kept = [value for value in fewer if value in more]
    else:
        kept = [value for value in a.values if _contains(b, value)]
    if isinstance(b, Number) and b.integer and any(not isinstance(v, int) for v in kept):
        return Constants(a.kind, dict.fromkeys(int(v) for v in kept if v is not None))
    if len(kept) == len(a.values):
        return a
    return Constants(a.kind, dict.fromkeys(kept)) if kept else None


def _contains(shape: Shape, value: Any) -> bool:
    if isinstance(shape, String):
        formats = all(has_format(value, name) == has for name, has in shape.formats)
        large = all(engine(pattern).find(value) for _, pattern in shape.large)
        return formats and large and value not in shape.excluded and shape.text.matches(value)
    assert isinstance(shape, Number)
    number = Fraction(value)
    return (
        in_range(shape, number)
        and number not in shape.excluded
        and (shape.step is None or number % shape.step == 0)
        and all(number % step for step in shape.not_steps)
    )


def in_range(shape: Number, number: Fraction) -> bool:
    low, high = shape.low, shape.high
    above = low is None or number > low.value or (low.inclusive and number == low.value)
    below = high is None or number < high.value or (high.inclusive and number == high.value)
    return above and below


def _numbers(a: Number, b: Number) -> Number | None:
    lows = [bound for bound in (a.low, b.low) if bound]
    highs = [bound for bound in (a.high, b.high) if bound]
    step = a.step or b.step
    if a.step and b.step:
        numerator = math.lcm(a.step.numerator, b.step.numerator)
        step = Fraction(numerator, math.gcd(a.step.denominator, b.step.denominator))
    both = Number(
        max(lows, key=lambda bound: (bound.value, not bound.inclusive), default=None),
        min(highs, key=lambda bound: (bound.value, bound.inclusive), default=None),
        step,
        a.not_steps | b.not_steps,
        a.excluded | b.excluded,
        a.integer or b.integer,
        _joined(a.step_pointers, b.step_pointers),
    )
    if step and any(step % other == 0 for other in both.not_steps):
        return None
    if both.low and both.high and not in_range(both, _lowest(both.low, both.high, step)):
        return None
    return both


def _lowest(low: Bound, high: Bound, step: Fraction | None) -> Fraction:
    """A number that is in the range if any is."""
    if step is None:
        return (low.value + high.value) / 2
    return step * (math.ceil(low.value / step) if low.inclusive else low.value // step + 1)


def _strings(a: String, b: String) -> String | None:
    text = a.text & b.text
    if not text or any((name, not has) in a.formats for name, has in b.formats):
        return None
    large = _joined(a.large, b.large)
    pointers = _joined(a.length_pointers, b.length_pointers)
    return String(text, a.formats | b.formats, a.excluded | b.excluded, pointers, large)


def _arrays(a: Array, b: Array) -> Array | None:
    length = max(len(a.prefix), len(b.prefix))
    both = Array(
        tuple(all_of(a.item(i), b.item(i)) for i in range(length)),
        all_of(a.rest, b.rest),
        max(a.least, b.least),
        lesser(a.most, b.most),
        _joined(a.tallies, b.tallies),
        a.unique or b.unique,
    )
    return both if within(both.least, 0, both.most) else None


def _objects(a: Object, b: Object) -> Object | None:
    fields = dict(a.fields)
    for name, term in b.fields.items():
        fields[name] = all_of(fields.get(name, TRUE), term)
    required = dict(a.required)
    for name, by_choice in b.required.items():
        required[name] = by_choice or required.get(name, False)
    declared = a.declared if b.declared is None else _joined(a.declared or (), b.declared)
    both = Object(
        fields,
        declared,
        required,
        _joined(a.every, b.every),
        _joined(a.some, b.some),
        max(a.least, b.least),
        lesser(a.most, b.most),
        a.least_pointer if a.least >= b.least else b.least_pointer,
    )
    if not within(max(both.least, len(required)), 0, both.most):
        return None
    for name in required:
        if fields.get(name) is FALSE:
            return None
    return a if vars(both).items() <= vars(a).items() else both


def _joined(a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    """In order, with no repeats."""
    return tuple(dict.fromkeys(a + b)) if a and b else a or b
