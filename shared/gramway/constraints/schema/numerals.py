"""The numerals (numbers as text) within a range, read one character at a time.

A state holds the lowest and the highest way to finish the numeral. Between 120 and 4500, a first
digit of 1 leaves "20." to "999.". A state doesn't record which range it came from, so the ranges of
one schema share most of their rules.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from gramway.constraints.automaton import Automaton, explore
from gramway.constraints.charset import CharSet, span
from gramway.constraints.grammar import Grammar, Ref, Rule

_MINUS, _POINT, _ZERO = (span(symbol, symbol) for symbol in "-.0")
_DIGITS = "0123456789"
_ZEROS, _NINES = str.maketrans(_DIGITS, "0" * 10), str.maketrans(_DIGITS, "9" * 10)


class _Rest(NamedTuple):
    """The lowest and the highest way to finish a numeral.

    Each is the unread part of a numeral that is written with a point and all its decimals. An
    underscore stands for a decimal that can only be zero.
    """

    low: str
    high: str
    needs_digit: bool = False  # True at the start, and right after the point.

    def may_end(self) -> bool:
        return not self.needs_digit and not self.low.removeprefix(".").strip("0_")

    def steps(self) -> Iterator[tuple[CharSet, "_Rest"]]:
        low, high, needs_digit = self
        first = ord("0")
        if needs_digit and "." in low:  # After a leading zero, no digit may come before the point.
            first = ord("1")
            if low[0] == "0":
                yield _ZERO, _Rest(low[1:], high[1:] if high[0] == "0" else _nines(low[1:]))
        if low.startswith(".") and low != ".":
            yield _POINT, _Rest(low[1:], high[1:] if high[0] == "." else _nines(low[1:]), True)
        if low.startswith("_"):
            yield _ZERO, _Rest(low[1:], high[1:])
        if not high[:1].isdigit():
            return
        # All the digits between two neighbouring cuts lead to the same state.
        cuts = {ord(low[0]), ord(low[0]) + 1, ord(high[0]), ord(high[0]) + 1, ord("9") + 1}
        digits: dict[_Rest, CharSet] = {}
        for start, end in pairwise([first, *sorted(cut for cut in cuts if cut > first)]):
            if rest := self._after(chr(start)):
                chars = CharSet((start, end))
                digits[rest] = digits[rest] | chars if rest in digits else chars
        yield from ((chars, rest) for rest, chars in digits.items())

    def _after(self, digit: str) -> "_Rest | None":
        low, high, _ = self
        if digit == low[0]:
            low = low[1:]
        else:  # After a digit that is too small, only a longer numeral is large enough.
            low = (low if digit < low[0] or low[0] == "." else low[1:]).translate(_ZEROS)
        if digit == high[0]:
            high = high[1:]
        elif digit < high[0]:
            high = _nines(high[1:])
        elif high.find(".") > 1:  # After one that is too large, only a shorter one will do.
            high = _nines(high[2:])
        else:
            return None
        return _Rest(low, high) if (len(low), low) <= (len(high), high) else None


class Numerals(NamedTuple):
    """The numerals from `low` to `high`, in units of 10**-`decimals`.

    So with 2 decimals, a `low` of 150 means 1.50. A numeral has up to `decimals` decimals, and then
    up to `zeros` more that are zero. Leading zeros and negative zero are not allowed.
    """

    low: int
    high: int
    decimals: int
    zeros: int

    def may_end(self) -> bool:
        return False

    def steps(self) -> Iterator[tuple[CharSet, _Rest]]:
        if negative := self._magnitudes(max(-self.high, 1), -self.low):
            yield _MINUS, negative
        if others := self._magnitudes(max(self.low, 0), self.high):
            yield from others.steps()

    def _magnitudes(self, low: int, high: int) -> _Rest | None:
        return _Rest(self._written(low), self._written(high), True) if low <= high else None

    def _written(self, units: int) -> str:
        digits = str(units).zfill(self.decimals + 1)
        point = len(digits) - self.decimals
        return f"{digits[:point]}.{digits[point:]}{'_' * self.zeros}"


def automaton(numerals: Numerals) -> Automaton:
    start: Numerals | _Rest = numerals
    return explore(start, _steps, lambda state: state.may_end())


def ways(state: Numerals | _Rest, grammar: Grammar) -> Rule:
    """The alternatives of a rule for all that may follow a state."""

    def rule(rest: _Rest) -> Ref:
        return grammar.rule(rest, lambda: ways(rest, grammar))

    onward: Rule = [(chars, rule(rest)) for chars, rest in _steps(state)]
    return [("",), *onward] if state.may_end() else onward


@lru_cache(maxsize=4096)
def _steps(state: Numerals | _Rest) -> list[tuple[CharSet, _Rest]]:
    return list(state.steps())


def _nines(digits: str) -> str:
    return digits.translate(_NINES)
