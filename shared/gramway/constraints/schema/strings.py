"""Lower a string's shape: the texts that it allows, and how JSON spells their characters."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial

from gramway.constraints import regex
from gramway.constraints.automaton import of_words
from gramway.constraints.charset import ANY, CharSet, span
from gramway.constraints.faults import TooLargeError, UnmaskableError
from gramway.constraints.grammar import Atom, Grammar, Ref, Rule
from gramway.constraints.regex import rules
from gramway.constraints.schema.formats import FORMATS
from gramway.constraints.schema.terms import String
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer

_CONTROL = span("\0", "\x1f")
_PRINTABLE = span(" ", "~")
_SHORT = {'"': '"', "\\": "\\", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_BASIC = span("\x7f", "\uffff")
_ASTRAL = span("\U00010000", "\U0010ffff")
_HIGH, _LOW = CharSet((0xD800, 0xDC00)), CharSet((0xDC00, 0xE000))


def texts(shape: String) -> list[Text]:
    found = [shape.text]
    for name, has in sorted(shape.formats):
        known = FORMATS[name]
        if has:
            patterns = known.forms if shape.text.most is None else known.forms[:1]
            first, *others = (regex.texts(pattern, whole=True) for pattern in patterns)
            forms = [first & Text(most=known.longest), *others]
        else:
            forms = regex.texts(known.outline, whole=True).complement()
        found = [both for text in found for form in forms if (both := text & form)]
    if shape.excluded:
        allowed = Text(~of_words(sorted(shape.excluded)))
        found = [text & allowed for text in found]
    return found


class Strings:
    def __init__(self, writer: Writer, opening: Atom, unmasked: dict[str, None]) -> None:
        self._writer, self._opening, self._unmasked = writer, opening, unmasked

    def lower(self, shape: String) -> Rule:
        if shape.large:
            return self._large(shape)
        if shape.excluded and shape.text == Text() and not shape.formats:
            return [(self._opening, self._writer.any_but(shape.excluded))]
        try:
            return [(self._opening, self._writer.lower(text)) for text in texts(shape)]
        except UnmaskableError:
            if not shape.length_pointers:
                raise TooLargeError("its format and pattern are too large together") from None
            self._unmasked.update(dict.fromkeys(shape.length_pointers))
            return self.lower(String(Text(shape.text.automaton), shape.formats, shape.excluded))

    def _large(self, shape: String) -> Rule:
        """Lower a string whose pattern is too large for an automaton.

        The pattern can still be enforced if it is the string's only rule, or if the string is
        short. Otherwise it is left unmasked.
        """
        (pointer, pattern), rest = shape.large[0], replace(shape, large=shape.large[1:])
        with suppress(UnmaskableError):
            if rest == String():
                ways = rules.lower(pattern, self._writer, whole=False)
                return [(self._opening, *way) for way in ways]
        with suppress(TooLargeError):
            if longest := max((text.most or 0 for text in texts(rest)), default=0):
                short = regex.texts(pattern, whole=False, longest=longest)
                return self.lower(replace(rest, text=rest.text & short))
        self._unmasked[pointer] = None
        return self.lower(rest)


def quoted(grammar: Grammar, quote: str = '"', *, line_breaks: bool = False) -> Writer:
    """A writer for the inside of a string, with JSON's escapes, and for its closing quote."""
    raw = ANY - _CONTROL - CharSet.of(quote + "\\") | CharSet.of("\n" * line_breaks)
    return Writer(grammar, cache(partial(_spell, grammar, raw, _SHORT | {quote: quote})), end=quote)


def _spell(grammar: Grammar, raw: CharSet, letters: dict[str, str], chars: CharSet) -> Rule:
    """The ways to write one of `chars` in a JSON string.

    Escapes are allowed for the characters that need them. In free text they are allowed for others
    too, since models use them there.
    """
    short = [letter for character, letter in letters.items() if chars.has(ord(character))]
    coded = chars & _CONTROL
    if free := not _ASTRAL - chars:
        coded |= chars & (_BASIC if _PRINTABLE - chars else _BASIC | _PRINTABLE)
        short += "/" * chars.has(ord("/"))
    escapes: Rule = [(CharSet.of(short),)] if short else []
    if coded:
        escapes.append(("u", _hex(grammar, coded, 4)))
    if free:
        escapes.append(("u", _hex(grammar, _HIGH, 4), "\\u", _hex(grammar, _LOW, 4)))
    rule: Rule = [(chars & raw,)] if chars & raw else []
    return [*rule, ("\\", grammar.group(*escapes))] if escapes else rule


def _hex(grammar: Grammar, numbers: CharSet, width: int) -> Ref:
    def body() -> Rule:
        digits = _first_digits(numbers, width)
        if width == 1:
            return [(digit,) for digit, _ in digits]
        return [(digit, _hex(grammar, rest, width - 1)) for digit, rest in digits]

    return grammar.rule(("hex", numbers, width), body)


@lru_cache(maxsize=4096)
def _first_digits(numbers: CharSet, width: int) -> list[tuple[CharSet, CharSet]]:
    """Split `width`-digit hex numbers into sets of first digits, each with what may follow."""
    unit = 16 ** (width - 1)
    digits: dict[CharSet, list[str]] = defaultdict(list)
    for digit in range(16):
        if block := numbers & CharSet((digit * unit, (digit + 1) * unit)):
            digits[CharSet(n - digit * unit for n in block)] += f"{digit:x}{digit:X}"
    return [(CharSet.of(written), rest) for rest, written in digits.items()]
