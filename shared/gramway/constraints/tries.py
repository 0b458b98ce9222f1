"""Turn a long list of alternatives into a trie, in which each common beginning is written once.

A matcher follows every alternative that fits the text so far. With 10,000 that all begin "SKU-",
one mask would take minutes.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping
from itertools import count
from typing import NamedTuple

from gramway.constraints.grammar import Once, Ref, Rule, Sequence

FEW = 16  # A rule with no more alternatives than this is left as it is.
MAX_OPENED = 64  # How many rules are written out in place, for one alternative.
MAX_ADDED = 128  # How many of their characters are enough at one time.


class _Way(NamedTuple):
    """An alternative, cut after the text that it begins with."""

    once: Once | None
    text: str
    rest: Sequence
    opened: int = 0

    def next(self, skipped: int) -> str | Sequence:
        """The character or the atom that it may have in common with others."""
        return self.text[skipped : skipped + 1] or (() if self.once else self.rest[:1])

    def joined(self, skipped: int) -> Sequence:
        atoms = self.text[skipped:], *self.rest
        return (self.once, *atoms) if self.once else atoms


def factor(rules: dict[int, Rule], guarded: Container[int]) -> None:
    """Rewrite the rules in place. Alternatives keep the order of their first members."""
    numbers = count(max(rules) + 1)
    todo = [(number, [*map(_cut, rule)], 0) for number, rule in rules.items() if len(rule) > FEW]
    if not todo:
        return
    plain = {n: rule[0] for n, rule in rules.items() if len(rule) == 1 and n not in guarded}
    for number, ways, skipped in todo:
        if len(ways) <= FEW:
            rules[number] = [way.joined(skipped) for way in ways]
            continue
        groups: dict[Hashable, list[_Way]] = defaultdict(list)
        for index, way in enumerate(ways):
            if len(way.text) == skipped:
                way = _extended(way, plain)
            groups[way.next(skipped) or index].append(way)
        rules[number] = []
        for group in groups.values():
            if len(group) == 1:
                rules[number].append(group[0].joined(skipped))
            elif len(common := common_start([way.text for way in group])) > skipped:
                todo.append((rest := Ref(next(numbers)), group, len(common)))
                rules[number].append(_Way(_any_of(group), common, (rest,)).joined(skipped))
            else:
                tails = [_Way(None, "", way.rest[1:], way.opened) for way in group]
                todo.append((rest := Ref(next(numbers)), tails, 0))
                rules[number].append((group[0].rest[0], rest))


def common_start(texts: list[str]) -> str:
    first, last = min(texts, default=""), max(texts, default="")
    if last.startswith(first):
        return first
    return first[: next(i for i, character in enumerate(first) if character != last[i])]


def _cut(sequence: Sequence) -> _Way:
    once = sequence[0] if sequence and isinstance(sequence[0], Once) else None
    start = end = int(once is not None)
    while end < len(sequence) and isinstance(sequence[end], str):
        end += 1
    return _Way(once, "".join(map(str, sequence[start:end])), sequence[end:])


def _extended(way: _Way, plain: Mapping[int, Sequence]) -> _Way:
    """Go on into the rules that have one alternative, as objects that begin alike need."""
    once, text, rest, opened = way
    while rest and len(text) < len(way.text) + MAX_ADDED:
        if isinstance(first := rest[0], str):
            text, rest = text + first, rest[1:]
        elif isinstance(first, Ref) and first in plain and opened < MAX_OPENED:
            rest, opened = plain[first] + rest[1:], opened + 1
        else:
            break
    return _Way(once, text, rest, opened)


def _any_of(ways: list[_Way]) -> Once | None:
    """The guard must not enter a branch in which every key has been used."""
    onces = [way.once for way in ways if way.once]
    keys = frozenset(key for once in onces for key in once.keys)
    return Once(keys) if len(onces) == len(ways) else None
