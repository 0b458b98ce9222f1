"""Parse GBNF, llama.cpp's grammar notation, with a few extensions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gramway.constraints.charset import ANY, NONE, CharSet
from gramway.constraints.faults import Cause, invalid
from gramway.constraints.grammar import Grammar, Ref, Repeat, Rule, Sequence, Tokens
from gramway.constraints.scanner import RANGE_DASH, SIGNS, Scanner, braced_count
from gramway.errors import GramwayError
from gramway.malformed import line_and_column

MAX_DEPTH = 256

_SPACE = re.compile(r"(?:[ \t]+|#[^\r\n]*)*+")
_SPACE_OR_LINES = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_RULE_START = re.compile(r"([A-Za-z0-9_-]+)[ \t]*::=")
_BAR = re.compile(_SPACE_OR_LINES.pattern + r"\|")
_COUNT = re.compile(r"\{\s*([0-9]{1,18})\s*(?:(,)\s*([0-9]{1,18})?\s*)?\}")
_HEX = re.compile(r"\\(?:x([0-9A-Fa-f]{2})|u([0-9A-Fa-f]{4})|U([0-9A-Fa-f]{8}))")
_PLAIN = re.compile(r'[^"\\\n]+')
_TOKEN = re.compile(r"(!?)(<[^>]*>)")
_TOKEN_IDS = re.compile(r"<\[([0-9]{1,10}(?:-[0-9]{1,10})?(?:,[0-9]{1,10}(?:-[0-9]{1,10})?)*)\]>")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {c: c for c in '\\"[]-'}


@dataclass(frozen=True)
class TokenNames:
    """What is needed of a vocabulary to read a terminal such as `<think>` or `<[42]>`."""

    count: int
    ids: Mapping[str, int]  # The id of each token whose text is in angle brackets.


def read(source: str, tokens: TokenNames, grammar: Grammar) -> Ref:
    return _Reader(source, tokens, grammar).read()


def empty_class(source: str, tokens: TokenNames, place: str) -> Cause | None:
    """If the rule at `place` has an empty character class, such as [z-a], describe that class."""
    (reader := _Reader(source, tokens, Grammar())).read()
    if place not in reader.empty_classes:
        return None
    start, end = reader.empty_classes[place]
    written = reader.text[start:end]
    reason = f"the class {written[:80]} holds no character"
    if not written.startswith("[^"):
        reason += ", since a range must go from low to high"
    return Cause(line_and_column(reader.text[:start]), reason)


class _Reader(Scanner):
    def __init__(self, source: str, tokens: TokenNames, grammar: Grammar) -> None:
        super().__init__(source.removeprefix("\ufeff").replace("\r\n", "\n"))
        self.tokens, self.grammar = tokens, grammar
        self.bodies: dict[str, Rule] = {}
        # For each rule, the rules that it refers to, with the offset of the first reference.
        self.uses: dict[str, dict[str, int]] = {}
        self.rule = ""
        # For each rule's place, the start and end offsets of its first empty character class.
        self.empty_classes: dict[str, tuple[int, int]] = {}
        # Where the current rule's first string or class that contains a line break begins.
        self.multiline_start: int | None = None

    def read(self) -> Ref:
        self.take(_SPACE_OR_LINES)
        while self.peek():
            start = self.take(_RULE_START)
            if not start:
                raise self.error("expected a rule, as in: name ::= ...")
            self.rule, self.grammar.place = start[1], f"the rule {start[1]}"
            self.uses[self.rule] = {}
            self.grammar.places[self.reference(self.rule)] = self.grammar.place
            # As in llama.cpp, a rule that is defined twice takes its last definition.
            self.bodies[self.rule] = self.alternatives(0)
            if self.peek() not in ("", "\r", "\n"):
                raise self.error(f"unexpected {self.peek()!r}")
            self.take(_SPACE_OR_LINES)
            self.multiline_start = None
        for name, at in (use for uses in self.uses.values() for use in uses.items()):
            if name not in self.bodies:
                raise self.error(f"the rule {name} is not defined", at)
        if "root" not in self.bodies:
            raise self.error("there is no rule named root", 0)
        return self.reference("root")

    def alternatives(self, depth: int) -> Rule:
        rule = [self.sequence(depth)]
        while self.take(_BAR):
            rule.append(self.sequence(depth))
        return rule

    def sequence(self, depth: int) -> Sequence:
        items: list[Sequence] = []
        start = self.at
        self.take(_SPACE_OR_LINES)
        if not depth and _RULE_START.match(self.text, self.at):
            self.at = start  # An empty alternative ended its rule.
            self.take(_SPACE)
        while True:
            if counts := self.counts():
                if not items:
                    raise self.error("there is nothing to repeat", self.at - 1)
                items[-1] = (Repeat(self.grammar.group(items[-1]), *counts),)
            elif item := self.item(depth):
                items.append(item)
            else:
                return tuple(atom for item in items for atom in item)
            self.take(_SPACE_OR_LINES if depth else _SPACE)

    def counts(self) -> tuple[int, int | None] | None:
        start = self.at
        for sign, counts in SIGNS.items():
            if self.skip(sign):
                return counts
        if self.peek() != "{":
            return None
        if not (count := self.take(_COUNT)):
            raise self.error("expected a count: {m}, {m,} or {m,n}")
        least, most = braced_count(*count.groups())
        if most is not None and most < least:
            raise self.error("the count's upper bound is below its lower one", start)
        return least, most

    def item(self, depth: int) -> Sequence:
        start = self.at
        if self.skip('"'):
            return (self.literal(start),)
        if self.skip("[]") or self.skip("[^]"):
            return ("",)  # As in llama.cpp, an empty class matches the empty string.
        if self.skip("["):
            return (self.character_class(start),)
        if self.skip("."):
            return (ANY,)
        if self.peek() in ("<", "!"):
            return (self.token(),)
        if self.skip("("):
            if depth == MAX_DEPTH:
                raise self.error(f"groups are nested more than {MAX_DEPTH} deep", start)
            rule = self.alternatives(depth + 1)
            if not self.skip(")"):
                raise self.error("this ( is not closed", start)
            return (self.grammar.group(*rule),)
        if name := self.take(_NAME):
            self.uses[self.rule].setdefault(name[0], start)
            return (self.reference(name[0]),)
        return ()

    def reference(self, name: str) -> Ref:
        return self.grammar.rule(name, lambda: self.bodies.get(name, []))

    def literal(self, start: int) -> str:
        parts = []
        while not self.skip('"'):
            if plain := self.take(_PLAIN):
                parts.append(plain[0])
            elif ANY.has(point := self.character(start)):
                parts.append(chr(point))
            else:
                raise self.error(f"U+{point:04X} is not a character", start)
        return "".join(parts)

    def character_class(self, start: int) -> CharSet:
        negated = self.skip("^")
        ranges = []
        while not self.skip("]"):
            first = self.character(start)
            last = self.character(start) if self.take(RANGE_DASH) else first
            if first <= last:  # In llama.cpp, a backward range holds nothing.
                ranges.append((first, last))
        chars = CharSet.spanning(ranges)
        chars = ~chars if negated else chars & ANY
        if not chars:
            self.empty_classes.setdefault(self.grammar.place, (start, self.at))
        return chars

    def character(self, start: int) -> int:
        if escape := self.take(_HEX):
            return int(escape[1] or escape[2] or escape[3], 16)
        character = self.peek()
        if not character:
            raise self.error(f"this {self.text[start]} is not closed", start)
        if character == "\n" and self.multiline_start is None:
            self.multiline_start = start
        if character == "\\":
            name = self.text[self.at + 1 : self.at + 2]
            if name not in _ESCAPES:
                raise self.error(f"\\{name} is not an escape that GBNF knows")
            character = _ESCAPES[name]
            self.at += 1
        self.at += 1
        return ord(character)

    def token(self) -> Tokens | CharSet:
        start = self.at
        if not (token := self.take(_TOKEN)):
            raise self.error("expected a token: <text>, <[id]> or !<...>")
        if not (listed := _TOKEN_IDS.fullmatch(token[2])):
            if token[2] not in self.tokens.ids:
                raise self.error(f"{token[2][:80]} is not a single token of this model", start)
            return Tokens(frozenset({self.tokens.ids[token[2]]}), bool(token[1]))
        ids: set[int] = set()
        for part in listed[1].split(","):
            first, last = int(part.split("-")[0]), int(part.split("-")[-1])
            if not first <= last < self.tokens.count:
                raise self.error(f"token ids go upward from 0 to {self.tokens.count - 1}", start)
            ids.update(range(first, last + 1))
        if token[1] and len(ids) == self.tokens.count:
            return NONE
        return Tokens(frozenset(ids), bool(token[1]))

    def error(self, reason: str, at: int | None = None) -> GramwayError:
        at = self.at if at is None else at
        place = line_and_column(self.text[:at])
        if self.multiline_start is None or at <= self.multiline_start:
            return invalid(place, reason)
        # A string may hold a line break, so a missing quote is noticed only on a later line.
        unclosed = f"this {self.text[self.multiline_start]} is not closed on its line"
        start = line_and_column(self.text[: self.multiline_start])
        return invalid(start, f"{unclosed}, and what follows can't be read ({place}: {reason})")
