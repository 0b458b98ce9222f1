"""Named character classes. Unicode's come from an ECMA-262 engine, so no tables live here."""

from functools import cache, lru_cache

import regress

from gramway.constraints.charset import ANY, CharSet, span

DIGIT = span("0", "9")
WORD = DIGIT | span("a", "z") | span("A", "Z") | CharSet.of("_")
LINE_END = CharSet.of("\n\r\u2028\u2029")
_BLANK = span("\u2000", "\u200a") | CharSet.of("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff")
SPACE = LINE_END | _BLANK


@lru_cache(maxsize=256)
def unicode_property(name: str) -> CharSet:
    text, encoded = _every_character()
    runs = regress.Regex(rf"\p{{{name}}}+", "u").find_iter(text) or []
    found = (encoded[run.range()].decode() for run in runs)
    return CharSet.spanning((ord(run[0]), ord(run[-1])) for run in found) & ANY


@lru_cache(maxsize=1024)
def any_case(chars: CharSet) -> CharSet:
    """The set, plus the other cases of its characters."""
    members = "".join(f"\\u{{{a:x}}}-\\u{{{b:x}}}" for a, b in (chars & _cased_set()).ranges())
    text, encoded = _cased()
    found = regress.Regex(f"[{members}]", "iu").find_iter(text) or []
    return chars | CharSet.of(encoded[match.range()].decode() for match in found)


@cache
def _every_character() -> tuple[str, bytes]:
    return _spelled(ANY)


@cache
def _cased() -> tuple[str, bytes]:
    return _spelled(_cased_set())


def _cased_set() -> CharSet:
    return unicode_property("Cased") | unicode_property("Changes_When_Casemapped")


def _spelled(chars: CharSet) -> tuple[str, bytes]:
    """The characters as a string, and as UTF-8, since the engine's offsets count bytes."""
    text = "".join("".join(map(chr, range(a, b + 1))) for a, b in chars.ranges())
    return text, text.encode()
