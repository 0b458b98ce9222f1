"""Turn a long list of alternatives into a trie, in which each common beginning is written once.

A matcher follows every alternative that fits the text so far. With 10,000 that all begin "SKU-",
one mask would take minutes.
"""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from gramway.constraints.grammar import Once, Ref, Rule, Sequence

FEW = 16  # A rule with no more alternatives than this is left as it is.


class _Way(NamedTuple):
    """An alternative, cut after the text that it begins with."""

    once: Once | None
    text: str
    rest: Sequence

    def joined(self, skipped: int) -> Sequence:
        return *filter(None, [self.once]), self.text[skipped:], *self.rest


def factor(rules: dict[int, Rule]) -> None:
    """Rewrite the rules in place. Alternatives keep the order of their first members."""
    numbers = count(max(rules) + 1)
    todo = [(number, [*map(_cut, rule)], 0) for number, rule in rules.items() if len(rule) > FEW]
    for number, ways, skipped in todo:
        groups: dict[str | int, list[_Way]] = defaultdict(list)
        for index, way in enumerate(ways):
            groups[(len(ways) > FEW and way.text[skipped : skipped + 1]) or index].append(way)
        rules[number] = []
        for group in groups.values():
            if len(group) == 1:
                rules[number].append(group[0].joined(skipped))
                continue
            common = common_start([way.text for way in group])
            todo.append((rest := Ref(next(numbers)), group, len(common)))
            rules[number].append(_Way(_any_of(group), common, (rest,)).joined(skipped))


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
