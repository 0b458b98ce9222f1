"""Turn a long list of alternatives into a trie, in which each common beginning is written once.

A matcher follows every alternative that fits the text so far. With 10,000 that all begin "SKU-",
one mask would take minutes. The beginning may lie in other rules, as it does in a union of objects.
"""

from collections import defaultdict
from collections.abc import Container, Hashable
from itertools import count
from typing import NamedTuple

from gramway.constraints.grammar import Once, Ref, Rule, Sequence

FEW = 16  # A rule with no more alternatives than this is left as it is.
MANY = 64  # If more alternatives than this begin with different rules, those rules are spread out.
# An alternative takes in at most so many rules, and stops once it has gained so many characters.
MAX_OPENED, MAX_ADDED = 64, 128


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
    todo = [(number, [*map(_cut, rule)], 0) for number, rule in rules.items() if len(rule) > FEW]
    if not todo:
        return
    numbers = count(max(rules) + 1)
    opener = _Opener({number: rule for number, rule in rules.items() if number not in guarded})
    for number, ways, skipped in todo:
        rule: Rule = []
        for group in opener.groups(ways, skipped) if len(ways) > FEW else ([way] for way in ways):
            if len(group) == 1:
                rule.append(group[0].joined(skipped))
                continue
            rest, once = Ref(next(numbers)), _any_of(group)
            if len(common := common_start([way.text for way in group])) > skipped:
                if once and len(once.keys) == 1:  # It uses up the key, so it must not come again.
                    group = [way._replace(once=None) for way in group]
                todo.append((rest, group, len(common)))
                rule.append(_Way(once, common, (rest,)).joined(skipped))
            else:
                todo.append((rest, [_Way(None, "", way.rest[1:], way.opened) for way in group], 0))
                rule.append((group[0].rest[0], rest))
        rules[number] = list(dict.fromkeys(rule))


class _Opener:
    """Writes out the rules that alternatives begin with, to find what they have in common."""

    def __init__(self, rules: dict[int, Rule]) -> None:
        self._single = {number: rule[0] for number, rule in rules.items() if len(rule) == 1}
        # Each of these is spread out only once, so the grammar can't multiply.
        self._unspread = {number: rule for number, rule in rules.items() if len(rule) > 1}

    def groups(self, ways: list[_Way], skipped: int) -> list[list[_Way]]:
        """The alternatives by what comes next, after `skipped` characters that they all share."""
        while True:
            groups: dict[Hashable, list[_Way]] = defaultdict(list)
            for index, way in enumerate(ways):
                if len(way.text) == skipped:
                    way = self._extended(way)
                groups[way.next(skipped) or index].append(way)
            heads = {
                key: key[0]
                for key, group in groups.items()
                if len(group) == 1 and isinstance(key, tuple) and isinstance(key[0], Ref)
                if key[0] in self._unspread
            }
            if len(heads) <= MANY:
                return list(groups.values())
            ways = []
            for key, group in groups.items():
                ways += self._spread(group[0], heads[key]) if key in heads else group

    def _extended(self, way: _Way) -> _Way:
        """Go on through the rules that have one alternative."""
        once, text, rest, opened = way
        while rest and len(text) < len(way.text) + MAX_ADDED:
            if isinstance(first := rest[0], str):
                text, rest = text + first, rest[1:]
            elif isinstance(first, Once) and not once and text == way.text:
                once, rest = first, rest[1:]
            elif isinstance(first, Ref) and first in self._single and opened < MAX_OPENED:
                rest, opened = self._single[first] + rest[1:], opened + 1
            else:
                break
        return _Way(once, text, rest, opened)

    def _spread(self, way: _Way, first: Ref) -> list[_Way]:
        """One alternative for each of those of its first rule."""
        return [way._replace(rest=each + way.rest[1:]) for each in self._unspread.pop(first)]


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


def _any_of(ways: list[_Way]) -> Once | None:
    """The guard must not enter a branch in which every key has been used."""
    onces = [way.once for way in ways if way.once]
    keys = frozenset(key for once in onces for key in once.keys)
    return Once(keys) if len(onces) == len(ways) else None
