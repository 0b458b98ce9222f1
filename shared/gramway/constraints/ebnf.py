"""Print a grammar as XGrammar's EBNF, written so that its masks are quick to compute.

XGrammar precomputes a mask for each position in a rule, but only for the tokens that don't run past
the rule's end. So a loop is printed as a tail-recursive rule, with its character classes inline.

A long counted repeat, such as x{1,500}, can't be written like that. So a grammar is printed twice.
The *wide* form drops long counts, and is used for masks. The *exact* form keeps them, and is used
to check the token that was sampled.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from gramway.constraints.charset import CharSet
from gramway.constraints.grammar import Atom, Once, Ref, Repeat, Rule, Tokens, TwoForms, reduced

UNROLLED = 8  # Counts up to this are printed as one rule for each position.
INLINED = 16  # At most this many of an item's alternatives are inlined into a loop over it.
LONG = 40  # A literal longer than this is split, and its end is printed as a separate rule.
# A larger upper bound is dropped: no context is that long, and XGrammar counts in 32 bits.
UNREACHABLE = 10**9


@dataclass(frozen=True, slots=True)
class _Count:
    """`item` repeated exactly `times` times or, if not `exactly`, from 0 to `times` times."""

    item: Ref
    times: int
    exactly: bool


Key = Ref | Repeat | _Count | str


@dataclass(slots=True)
class _Line:
    """One printed rule, and the rules that it refers to."""

    text: str = ""
    uses: list[Key] = field(default_factory=list)
    varies: bool = False  # Whether its wide form differs from its exact one.


class Printer:
    def __init__(self, rules: Mapping[int, Rule]) -> None:
        self._rules = rules
        self._lines: dict[Key, _Line] = {}
        self._names: dict[Key, str] = {}
        self._line, self._exact = _Line(), True
        self.has_tokens = False

    def print(self, root: Ref, *, exact: bool) -> str:
        self._exact = exact
        queue: list[Key] = [root]
        texts, seen = [f"root ::= r{root}"], set(queue)
        for key in queue:
            line = self._lines.get(key)
            if line is None or line.varies:
                line = self._write(key)
            texts.append(line.text)
            for used in line.uses:
                if used not in seen:
                    seen.add(used)
                    queue.append(used)
        return "\n".join(texts) + "\n"

    def _write(self, key: Key) -> _Line:
        self._line = self._lines[key] = _Line()
        if isinstance(key, str):
            ways = [_literal(key)]
        elif isinstance(key, _Count):
            ways = self._blocks(key)
        else:
            rule = self._unroll(key) if isinstance(key, Repeat) else self._rules[key]
            ways = [" ".join(map(self._atom, way)) for way in rule]
        body = " | ".join([way.strip() or '""' for way in ways])
        self._line.text = f"{self._name(key)} ::= {body}"
        return self._line

    def _name(self, key: Key) -> str:
        if isinstance(key, Ref):
            return f"r{key}"
        return self._names.setdefault(key, f"part{len(self._names)}")

    def _use(self, key: Key) -> str:
        self._line.uses.append(key)
        return self._name(key)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Ref):
            rule = self._rules[atom]
            if len(rule) == 1 and len(rule[0]) == 1 and isinstance(rule[0][0], (CharSet, str)):
                return self._atom(rule[0][0])
            self._line.uses.append(atom)
            return f"r{atom}"
        if isinstance(atom, str):
            return _literal(atom) if len(atom) <= LONG else self._split(atom)
        if isinstance(atom, CharSet):
            return _class(atom)
        if isinstance(atom, Once):
            return ""
        if isinstance(atom, TwoForms):
            self._line.varies = True
            return self._use(atom.exact if self._exact else atom.wide)
        if isinstance(atom, Tokens):
            self.has_tokens = True
            return f"{'Exclude' * atom.negated}Token({', '.join(map(str, sorted(atom.ids)))})"
        return self._repeat(atom)

    def _repeat(self, repeat: Repeat) -> str:
        item, least, most = repeat.item, repeat.least, repeat.most
        if most == 0 or not self._rules[item]:
            return ""
        if most is not None and most > UNREACHABLE:
            most = None
        if (most or least) <= UNROLLED:
            return self._use(Repeat(item, least, most))
        self._line.varies = True
        if not self._exact:
            return self._use(Repeat(item, min(least, 1), None))
        count = self._count if repeat.unambiguous else self._braced
        if most is None:
            return f"{count(item, least, True)} {self._use(Repeat(item, 0, None))}"
        # XGrammar's own {m,n} is ambiguous when m is large, so the fixed part stands alone.
        return f"{count(item, least, True)} {count(item, most - least, False)}"

    def _braced(self, item: Ref, times: int, exactly: bool) -> str:
        """Use XGrammar's own {m,n}, which is costly: it expands into over a hundred rules."""
        return f"{self._use(item)}{{{times if exactly else 0},{times}}}" if times else ""

    def _count(self, item: Ref, times: int, exactly: bool) -> str:
        if times == 1 and exactly:
            return self._atom(item)
        return self._use(_Count(item, times, exactly)) if times else ""

    def _blocks(self, count: _Count) -> list[str]:
        """Build a count from blocks of 1, 2, 4... items, which all counts of that item share.

        For example, "up to 100" is "up to 63", or else "exactly 64, then up to 36". The item must
        be unambiguous. Otherwise a block could start almost anywhere, and the matcher would have to
        follow every one.
        """
        item, times, exactly = count.item, count.times, count.exactly
        block = 2 ** ((times - 1 if exactly else times).bit_length() - 1)
        longer = f"{self._count(item, block, True)} {self._count(item, times - block, exactly)}"
        return [longer] if exactly else [self._count(item, block - 1, False), longer]

    def _split(self, text: str) -> str:
        """Move the end of a long literal into a rule of its own.

        XGrammar rescans a whole rule for each character that its alternatives share, so rules
        should be short. The literal's start stays inline, since each rule that a token can enter
        slows the mask.
        """
        return f"{_literal(text[: LONG // 2])} {self._use(text[LONG // 2 :])}"

    def _unroll(self, repeat: Repeat) -> Rule:
        rest = Repeat(repeat.item, max(repeat.least - 1, 0), reduced(repeat.most))
        again: Rule = [(*sequence, rest) for sequence in self._inline(repeat.item)]
        return again if repeat.least else [(), *again]

    def _inline(self, item: Ref) -> Rule:
        """The item's alternatives, with any that is just a reference replaced by that rule's."""
        todo: Rule = [(item,)]
        flat: Rule = []
        seen = set()
        for sequence in todo:
            only = sequence[0] if len(sequence) == 1 else None
            if isinstance(only, Ref) and len(todo) + len(self._rules[only]) <= INLINED:
                if only not in seen:
                    seen.add(only)
                    todo += self._rules[only]
            else:
                flat.append(sequence)
        return flat


_UNSAFE_IN_LITERAL = re.compile(r'["\\\x00-\x1f\x7f]')
_UNSAFE_IN_CLASS = re.compile(r"[-\\\[\]^]|[^ -~]")


def _escape(match: re.Match[str]) -> str:
    point = ord(match[0])
    if match[0] in '"\\':
        return "\\" + match[0]
    return f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"


@lru_cache(maxsize=4096)
def _literal(text: str) -> str:
    return text and f'"{_UNSAFE_IN_LITERAL.sub(_escape, text)}"'


@lru_cache(maxsize=4096)
def _class(chars: CharSet) -> str:
    def point(code: int) -> str:
        return _UNSAFE_IN_CLASS.sub(_escape, chr(code))

    ranges = (point(a) if a == b else f"{point(a)}-{point(b)}" for a, b in chars.ranges())
    return f"[{''.join(ranges)}]"
