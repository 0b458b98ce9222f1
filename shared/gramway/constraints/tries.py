"""Turn a long list of alternatives into a trie, so that each shared prefix is written once.

A matcher follows every alternative that fits the text so far. With 10,000 that all begin "SKU-",
one mask would take minutes. A shared prefix may be hidden inside other rules, as in a union of
objects, so those rules are inlined first.
"""

from collections import defaultdict
from collections.abc import Container, Hashable
from itertools import count
from typing import NamedTuple

from gramway.constraints.grammar import Once, Ref, Rule, Sequence

FEW = 16  # A rule with no more alternatives than this is left as it is.
MANY = 64  # If more alternatives than this begin with different rules, those rules are inlined.
# Inlining into one alternative stops after this many rules, or this many added characters.
MAX_INLINED, MAX_ADDED = 64, 128


class _Alternative(NamedTuple):
    """An alternative, split into its leading check (if any), its leading text and the rest."""

    once: Once | None
    text: str
    rest: Sequence
    inlined: int = 0  # How many rules have been inlined into it.

    def next(self, skipped: int) -> str | Sequence:
        """The character or atom after the first `skipped` characters, which others may share."""
        return self.text[skipped : skipped + 1] or (() if self.once else self.rest[:1])

    def joined(self, skipped: int) -> Sequence:
        atoms = self.text[skipped:], *self.rest
        return (self.once, *atoms) if self.once else atoms


def factor(rules: dict[int, Rule], guarded: Container[int]) -> None:
    """Rewrite the rules in place. Each branch of a trie stands where its first member stood."""
    todo = [(number, [*map(_cut, rule)], 0) for number, rule in rules.items() if len(rule) > FEW]
    if not todo:
        return
    numbers = count(max(rules) + 1)
    inliner = _Inliner({number: rule for number, rule in rules.items() if number not in guarded})
    for number, ways, skipped in todo:
        rule: Rule = []
        for group in inliner.groups(ways, skipped) if len(ways) > FEW else ([way] for way in ways):
            if len(group) == 1:
                rule.append(group[0].joined(skipped))
                continue
            rest, once = Ref(next(numbers)), _any_of(group)
            if len(common := common_start([way.text for way in group])) > skipped:
                # Passing it marks the key as used, so a second check would fail.
                if once and len(once.keys) == 1:
                    group = [way._replace(once=None) for way in group]
                todo.append((rest, group, len(common)))
                rule.append(_Alternative(once, common, (rest,)).joined(skipped))
            else:
                todo.append(
                    (rest, [_Alternative(None, "", way.rest[1:], way.inlined) for way in group], 0)
                )
                rule.append((group[0].rest[0], rest))
        rules[number] = list(dict.fromkeys(rule))


class _Inliner:
    """Inlines the rules that alternatives begin with, to uncover the prefixes that they share."""

    def __init__(self, rules: dict[int, Rule]) -> None:
        self._single = {number: rule[0] for number, rule in rules.items() if len(rule) == 1}
        # Each of these is expanded only once, so that the grammar can't grow exponentially.
        self._unexpanded = {number: rule for number, rule in rules.items() if len(rule) > 1}

    def groups(self, ways: list[_Alternative], skipped: int) -> list[list[_Alternative]]:
        """Group the alternatives by what follows the `skipped` characters that they all share."""
        while True:
            groups: dict[Hashable, list[_Alternative]] = defaultdict(list)
            for index, way in enumerate(ways):
                if len(way.text) == skipped:
                    way = self._extended(way)
                groups[way.next(skipped) or index].append(way)
            heads = {
                key: key[0]
                for key, group in groups.items()
                if len(group) == 1 and isinstance(key, tuple) and isinstance(key[0], Ref)
                if key[0] in self._unexpanded
            }
            if len(heads) <= MANY:
                return list(groups.values())
            ways = []
            for key, group in groups.items():
                ways += self._expand(group[0], heads[key]) if key in heads else group

    def _extended(self, way: _Alternative) -> _Alternative:
        """Lengthen the leading text, by inlining the rules that have a single alternative."""
        once, text, rest, inlined = way
        while rest and len(text) < len(way.text) + MAX_ADDED:
            if isinstance(first := rest[0], str):
                text, rest = text + first, rest[1:]
            elif isinstance(first, Once) and not once and text == way.text:
                once, rest = first, rest[1:]
            elif isinstance(first, Ref) and first in self._single and inlined < MAX_INLINED:
                rest, inlined = self._single[first] + rest[1:], inlined + 1
            else:
                break
        return _Alternative(once, text, rest, inlined)

    def _expand(self, way: _Alternative, first: Ref) -> list[_Alternative]:
        """Inline the leading rule `first`, giving one result for each of its alternatives."""
        return [way._replace(rest=each + way.rest[1:]) for each in self._unexpanded.pop(first)]


def common_start(texts: list[str]) -> str:
    first, last = min(texts, default=""), max(texts, default="")
    if last.startswith(first):
        return first
    return first[: next(i for i, character in enumerate(first) if character != last[i])]


def _cut(sequence: Sequence) -> _Alternative:
    once = sequence[0] if sequence and isinstance(sequence[0], Once) else None
    start = end = int(once is not None)
    while end < len(sequence) and isinstance(sequence[end], str):
        end += 1
    return _Alternative(once, "".join(map(str, sequence[start:end])), sequence[end:])


def _any_of(ways: list[_Alternative]) -> Once | None:
    """A check that keeps the guard out of a branch once all of its keys have been used."""
    onces = [way.once for way in ways if way.once]
    keys = frozenset(key for once in onces for key in once.keys)
    return Once(keys) if len(onces) == len(ways) else None
