"""Parse a pattern into a tree. An ECMA-262 engine has checked its syntax first."""

import re
from dataclasses import dataclass
from functools import lru_cache

from gramway.constraints.charset import ANY, NONE, CharSet
from gramway.constraints.faults import UnmaskableError
from gramway.constraints.regex import classes
from gramway.constraints.regex.spelling import engine, respell
from gramway.constraints.scanner import RANGE_DASH, SIGNS, Scanner, braced_count


@dataclass(frozen=True)
class OneOf:
    chars: CharSet


@dataclass(frozen=True)
class Concat:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Either:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Counted:
    item: "Node"
    least: int
    most: int | None


@dataclass(frozen=True)
class Ahead:
    item: "Node"
    negated: bool


@dataclass(frozen=True)
class Behind:
    """A lookbehind of one character, which is the only kind supported."""

    chars: CharSet
    negated: bool


Node = OneOf | Concat | Either | Counted | Ahead | Behind

START = Behind(ANY, negated=True)
END = Ahead(OneOf(ANY), negated=True)

_GROUP = re.compile(r"\((?:\?(?:(<?[=!])|<[^>]*>|([ims]*)-?([ims]*):))?")
_QUANTIFIER = re.compile(r"(?:([*+?])|\{(\d+)(,?)(\d*)\})\??")
# A run of literal characters, none of which has a quantifier.
_PLAIN = re.compile(r"(?:[^\\^$.*+?()\[\]{}|\ud800-\udfff](?![*+?{]))+")
_ANCHOR = re.compile(r"[$^]|\\[bB]")
_CHARACTER = re.compile(
    r"\\(?:u(?P<high>[dD][89abAB]\w\w)\\u(?P<low>[dD][c-fC-F]\w\w)"
    r"|(?:u\{(?=\w+\}))(?P<braced>\w+)\}|(?P<fixed>u\w{4}|x\w\w)|c(?P<control>.)"
    r"|(?P<named>[dDwWsS]|[pP]\{[^}]*\})|(?P<reference>[1-9k])|(?P<escaped>.))|.",
    re.DOTALL,
)
_SHORTHANDS = {"d": classes.DIGIT, "w": classes.WORD, "s": classes.SPACE}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "0": "\0", "b": "\b"}


@lru_cache(maxsize=1)  # A large pattern is parsed for an automaton, and then again for rules.
def parse(pattern: str) -> Node:
    engine(pattern)
    return _Parser(respell(pattern)).either(frozenset())


class _Parser(Scanner):
    def either(self, flags: frozenset[str]) -> Node:
        parts = [self.concat(flags)]
        while self.skip("|"):
            parts.append(self.concat(flags))
        return parts[0] if len(parts) == 1 else Either(tuple(parts))

    def concat(self, flags: frozenset[str]) -> Node:
        parts: list[Node] = []
        while self.peek() not in ("", "|", ")"):
            if plain := self.take(_PLAIN):
                parts += (_plain(character, flags) for character in plain[0])
                continue
            node = self.atom(flags)
            if count := self.take(_QUANTIFIER):
                sign, *braced = count.groups()
                node = Counted(node, *(SIGNS[sign] if sign else braced_count(*braced)))
            parts.append(node)
        return parts[0] if len(parts) == 1 else Concat(tuple(parts))

    def atom(self, flags: frozenset[str]) -> Node:
        if group := self.take(_GROUP):
            inner = self.either(flags.union(group[2] or "").difference(group[3] or ""))
            self.skip(")")
            return _look(group[1], inner) if group[1] else inner
        if anchor := self.take(_ANCHOR):
            return _anchor(anchor[0], flags)
        if self.skip("."):
            return OneOf(ANY if "s" in flags else ~classes.LINE_END)
        if not self.skip("["):
            return OneOf(_cased(self.character(flags), flags) & ANY)
        negated, chars = self.skip("^"), NONE
        while not self.skip("]"):
            member = self.character(flags)
            if self.take(RANGE_DASH):
                member = CharSet((member[0], self.character(flags)[1]))
            chars |= member
        chars = _cased(chars, flags)
        return OneOf(~chars if negated else chars & ANY)

    def character(self, flags: frozenset[str]) -> CharSet:
        found = self.take(_CHARACTER)
        assert found is not None
        if found["reference"]:
            raise UnmaskableError("a backreference")
        if name := found["named"]:
            chars = _SHORTHANDS.get(name.lower()) or classes.unicode_property(name[2:-1])
            chars = _cased(chars, flags) if name == "W" else chars
            return ~chars if name[0].isupper() else chars
        if found["high"]:
            high, low = int(found["high"], 16), int(found["low"], 16)
            point = 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF)
        elif found["braced"] or found["fixed"]:
            point = int(found["braced"] or found["fixed"][1:], 16)
        elif found["control"]:
            point = ord(found["control"]) % 32
        else:
            point = ord(_CONTROLS.get(found["escaped"], found[0][-1]))
        return CharSet((point, point + 1))


@lru_cache(maxsize=4096)
def _plain(character: str, flags: frozenset[str]) -> OneOf:
    return OneOf(_cased(CharSet.of(character), flags))


def _cased(chars: CharSet, flags: frozenset[str]) -> CharSet:
    return classes.any_case(chars) if "i" in flags else chars


def _look(kind: str, inner: Node) -> Node:
    if not kind.startswith("<"):
        return Ahead(inner, kind == "!")
    if not isinstance(inner, OneOf):
        raise UnmaskableError("a lookbehind of more than one character")
    return Behind(inner.chars, kind == "<!")


def _anchor(sign: str, flags: frozenset[str]) -> Node:
    if sign in "^$":
        inside = ~classes.LINE_END if "m" in flags else ANY
        return Behind(inside, True) if sign == "^" else Ahead(OneOf(inside), True)
    word, boundary = _cased(classes.WORD, flags), sign == r"\b"
    sides = (Concat((Behind(word, x), Ahead(OneOf(word), x != boundary))) for x in (False, True))
    return Either(tuple(sides))
