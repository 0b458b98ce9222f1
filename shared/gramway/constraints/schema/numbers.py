"""Lower a number's shape.

Its bounds give a range of numerals (see `numerals`). Each *step*, or `multipleOf`, is an automaton
that tracks the remainder.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from gramway.constraints import regex
from gramway.constraints.automaton import Automaton, explore
from gramway.constraints.charset import CharSet
from gramway.constraints.faults import TooLargeError, UnmaskableError
from gramway.constraints.grammar import Rule
from gramway.constraints.schema import numerals
from gramway.constraints.schema.meet import in_range
from gramway.constraints.schema.numerals import Numerals
from gramway.constraints.schema.terms import Bound, Number
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer

DIGITS = 20  # The most digits on each side of the point, unless the schema's own numbers need more.
MAX_DIGITS = 1_000
MAX_REMAINDERS = 256

# The remainder so far, and the decimals read (-1 before the point). None is the dead state.
_Divided = tuple[int, int] | None
_SYMBOLS = {symbol: CharSet.of(symbol) for symbol in "-.0123456789"}
# Each pattern for scientific notation, with the ends of the range that it can express.
_EXPONENTS = {
    rf"{sign}[1-9](?:\.\d{{1,{DIGITS}}})?[eE]{exponent}": [
        factor * Fraction(10) ** p for p in powers
    ]
    for sign, factor in (("", 1), ("-", -1))
    for exponent, powers in ((r"-(?:0?[1-9]|[1-9]\d)", (-99, 0)), (r"\+?\d\d?", (0, 100)))
}


def lower(shape: Number, writer: Writer) -> Rule:
    """Raises UnmaskableError if a step has too many remainders to follow."""
    low, high = _clear_of(shape.low, shape, +1), _clear_of(shape.high, shape, -1)
    shape = replace(shape, low=low, high=high, step_pointers=())
    if shape.not_steps or shape.excluded or (shape.step and _places(shape.step) is None):
        return [(writer.lower(_sifted(shape)),)]
    rule = numerals.ways(_numerals(shape), writer.grammar)
    return rule + [(writer.lower(text),) for text in _scientific(shape)]


def _numerals(shape: Number) -> Numerals:
    """The numerals within the bounds. A step of 1, 0.1, 0.01 and so on is enforced here too."""
    whole, fraction = _widths(shape)
    places = _places(shape.step) if shape.step else None
    decimals = fraction if places is None else min(places, fraction)
    scale: int = 10**decimals
    largest: int = 10 ** (whole + decimals) - 1

    def outermost(bound: Bound | None, sign: int) -> int:
        if not bound:
            return largest
        units, remainder = divmod(sign * bound.value.numerator * scale, bound.value.denominator)
        return min(units if bound.inclusive or remainder else units - 1, largest)

    low, high = -outermost(shape.low, -1), outermost(shape.high, +1)
    return Numerals(low, high, decimals, zeros=fraction - decimals)


def _places(step: Fraction) -> int | None:
    """The decimals of a step that is 1, 0.1, 0.01 and so on. None for any other step."""
    places = len(str(step.denominator)) - 1
    return places if (step.numerator, step.denominator) == (1, 10**places) else None


@lru_cache(maxsize=1024)
def _sifted(shape: Number) -> Text:
    """The numerals within the bounds, less those that a step or an exclusion rules out."""
    within = _numerals(shape)
    automaton = numerals.automaton(within)
    for value in shape.excluded:
        units, remainder = divmod(value * 10**within.decimals, 1)
        if not remainder and within.low <= units <= within.high:
            automaton &= ~numerals.automaton(within._replace(low=units, high=units))
    if shape.step and _places(shape.step) is None:
        automaton &= _multiples(shape.step)
    for step in shape.not_steps:
        automaton &= ~_multiples(step)
    return Text(automaton)


def _clear_of(bound: Bound | None, shape: Number, side: int) -> Bound | None:
    """Move an exclusive bound inward, so that no allowed number rounds to it as a double."""
    if not bound or bound.inclusive or shape.step or not 1e-9 < abs(bound.value) < 2**53:
        return bound
    nearest = Fraction(repr(math.nextafter(float(bound.value), side * math.inf)))
    return Bound(nearest, True) if in_range(shape, nearest) else bound


def _widths(shape: Number) -> tuple[int, int]:
    """The most digits before and after the point."""
    bounds = [bound.value for bound in (shape.low, shape.high) if bound]
    needed = [shape.step or 0, *(() if in_range(shape, Fraction(0)) else [min(map(abs, bounds))])]
    whole = max(
        DIGITS,
        *(len(_digits(Fraction(value))[0]) + 1 for value in needed),
        *(len(digits) for value in bounds if len(digits := _digits(value)[0]) <= 2 * DIGITS),
    )
    fraction = max(DIGITS, *(len(_digits(Fraction(v))[1]) + 1 for v in (*bounds, *needed)))
    if max(whole, fraction) > MAX_DIGITS:
        raise TooLargeError(f"its numbers need more than {MAX_DIGITS:,} digits")
    return whole, 0 if shape.integer else fraction


def _scientific(shape: Number) -> list[Text]:
    """Allow a form of scientific notation only if every number that it can express is valid."""
    if shape.step:
        return []
    forms = [form for form, ends in _EXPONENTS.items() if all(in_range(shape, e) for e in ends)]
    return [regex.texts("|".join(forms), whole=True)] if forms else []


def _digits(value: Fraction) -> tuple[str, str]:
    """A decimal's magnitude, before and after the point."""
    places = value.denominator.bit_length()  # Enough for any power of 2 or 5.
    written = str(abs(value.numerator) * 10**places // value.denominator).zfill(places + 1)
    return written[:-places], written[-places:].rstrip("0")


@lru_cache(maxsize=64)
def _multiples(step: Fraction) -> Automaton:
    whole, fraction = _digits(step)
    places, modulus = len(fraction), int(whole + fraction)
    powers = [10**n for n in range(len(str(modulus)) + 1)]
    alike: dict[Hashable, int] = {}

    def typical(remainder: int) -> int:
        """Map remainders that the same further digits would complete to one, to save states."""
        completions = (min(-remainder * power % modulus, power) for power in powers)
        return alike.setdefault(tuple(completions), remainder % modulus)

    def read(state: _Divided, symbol: str) -> _Divided:
        if state is None or symbol == "-":
            return state
        remainder, count = state
        if symbol == ".":
            return remainder, max(count, 0)
        if count == places:
            return state if symbol == "0" and not remainder else None
        return typical(remainder * 10 + int(symbol)), count + (count >= 0)

    def steps(state: _Divided) -> Iterator[tuple[CharSet, _Divided]]:
        return ((chars, read(state, symbol)) for symbol, chars in _SYMBOLS.items())

    def accepts(state: _Divided) -> bool:
        return state is not None and state[0] * 10 ** (places - max(state[1], 0)) % modulus == 0

    start: _Divided = (typical(0), -1)
    try:
        return explore(start, steps, accepts, MAX_REMAINDERS * (places + 2))
    except TooLargeError:
        raise UnmaskableError from None
