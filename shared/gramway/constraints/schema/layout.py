"""Lower an object's *layout*: its members (key and value), and the order they may come in.

Required members come in the order listed. An optional member may come at its place in that order or
at any later one, and the guard keeps it from coming twice. Members whose names the model chooses
come after the required ones.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gramway.constraints.grammar import (
    Atom,
    Grammar,
    Once,
    Ref,
    Repeat,
    Rule,
    Scope,
    Sequence,
    reduced,
)
from gramway.constraints.text import within

FLAT = 4  # Optional members are grouped into nested blocks, with this many in each. See `_blocks`.


class Member(NamedTuple):
    key: Atom  # The key as it is written, with its colon.
    value: Ref
    required: bool


@dataclass(frozen=True)
class Layout:
    members: tuple[Member, ...]
    other: Ref | None  # A member with a name of the model's choosing.
    least: int
    most: int | None
    comma: str
    closing: str

    @property
    def guarded(self) -> bool:
        """Whether the guard is needed: an optional member could be skipped and written later."""
        followed = self.members if self.other is not None else self.members[:-1]
        return not all(member.required for member in followed)

    def lower(self, grammar: Grammar) -> Ref:
        return grammar.rule(self, lambda: _Lowering(self, grammar).onward(0, 0, ""))


def lower(layouts: list[Layout], grammar: Grammar) -> list[Ref]:
    """The rules for what follows the opening brace, for all the objects that one value may be.

    `tries` can't factor out a prefix from inside a guard's `Scope`. So a scope starts as late as
    possible, at the first optional member, and all the objects that begin with an optional member
    share one.
    """
    rules: list[Ref] = []
    scoped: list[Ref] = []
    for layout in layouts:
        begins_optional = layout.guarded and not layout.members[0].required
        (scoped if begins_optional else rules).append(layout.lower(grammar))
    if len(scoped) > 1:
        scoped = [grammar.group(*((rule,) for rule in scoped))]
    return rules + [grammar.guarded(Scope(), rule) for rule in scoped]


class _Lowering:
    def __init__(self, layout: Layout, grammar: Grammar) -> None:
        self.grammar, self.members, self.other = grammar, layout.members, layout.other
        self.least, self.most, self.guarded = layout.least, layout.most, layout.guarded
        self.comma, self.closing = layout.comma, layout.closing
        if self.other is None and within(len(self.members), 0, self.most):
            self.most = None
        if self.least <= sum(member.required for member in self.members):
            self.least = 0
        # For each index, the index of the next required member, or the end if there is none.
        self.stops = [len(self.members)]
        for index in reversed(range(len(self.members))):
            self.stops.append(index if self.members[index].required else self.stops[-1])
        self.stops.reverse()
        self.optional = [i for i, member in enumerate(self.members) if not member.required]

    def onward(self, index: int, count: int, comma: str) -> Iterator[Sequence]:
        """What may come next, after `count` members, when the members before `index` are behind."""
        stop = self.stops[index]
        may_end = stop == len(self.members)
        if may_end and count >= self.least:
            yield (self.closing,)
        if not within(count + 1, 0, self.most):
            return
        if not may_end:
            rest = self.state(stop + 1, count)
            if self.guarded and stop + 1 == self.optional[0]:
                rest = self.grammar.guarded(Scope(), rest)
            yield (*self.member(stop, comma), rest)
        if not self.is_free(count + 1):
            yield from self.in_order(index, stop, count, comma)
        elif count < len(self.members):
            first = 0 if self.is_free(count) else index
            if (optional := self.any_of(first, stop, comma)) is not None:
                yield optional, self.state(stop, count)
        if may_end and self.other is not None and count + 1 >= self.least:
            late = self.any_of(0, stop, self.comma)
            another = self.grammar.group(
                (self.comma, self.other), *([] if late is None else [(late,)])
            )
            more = Repeat(another, 0, reduced(self.most, count + 1))
            yield (comma, self.grammar.group((self.other, more, self.closing)))

    def is_free(self, count: int) -> bool:
        """Whether optional members may come in any order, once `count` members are written.

        They keep their order until `minProperties` is reached. The grammar can't see which are
        used, so otherwise it could count on a repeat to reach the minimum, which the guard would
        then refuse.
        """
        return self.guarded and count >= self.least

    def state(self, index: int, count: int) -> Ref:
        """The rule for what follows the next member. `count` doesn't include that member."""
        after = count + 1 if self.most is not None else min(count + 1, self.least)
        index = self.stops[index] if self.is_free(after) else index
        return self.grammar.rule(
            (self, index, after), lambda: self.onward(index, after, self.comma)
        )

    def member(self, index: int, comma: str) -> Sequence:
        key, value, required = self.members[index]
        once = [Once(frozenset({index}))] * (self.guarded and not required)
        return *once, comma, key, value

    def any_of(self, start: int, end: int, comma: str) -> Ref | None:
        """One optional member from a range."""
        first, last = bisect_left(self.optional, start), bisect_left(self.optional, end)

        def block(start: int, end: int) -> Ref:
            indices = self.optional[start:end]
            key = self, start, end, comma
            return self.grammar.rule(key, lambda: [self.member(i, comma) for i in indices])

        if first == last:
            return None
        if last - first <= FLAT**2 or last - first == len(self.optional):
            return block(first, last)
        return self.grammar.group(*((block(*each),) for each in _blocks(first, last)))

    def in_order(self, start: int, end: int, count: int, comma: str) -> Rule:
        """One optional member from a range, and all that may follow it in order."""

        def block(start: int, end: int) -> Ref:
            def body() -> Rule:
                return [
                    (*self.member(i, comma), self.state(i + 1, count)) for i in range(start, end)
                ]

            return self.grammar.rule((self, start, end, count, comma), body)

        return [(block(*each),) for each in _blocks(start, end)]


def _blocks(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cover a range with aligned blocks of 1, 4, 16... members, which other ranges can share.

    A chain of "this member, or else the next" would be as short, but takes XGrammar quadratic time.
    """
    while start < end:
        size = 1
        while start % (size * FLAT) == 0 and start + size * FLAT <= end:
            size *= FLAT
        yield start, start + size
        start += size
