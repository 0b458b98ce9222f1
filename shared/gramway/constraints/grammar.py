"""The one grammar form that every kind of constraint is lowered to.

A rule is a list of alternatives, and an alternative is a sequence of atoms.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gramway.constraints.charset import CharSet
from gramway.constraints.faults import TooLargeError, too_complex

MAX_ALTERNATIVES = 250_000


class Ref(int):
    """A rule, by its number."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Tokens:
    """One whole token among `ids`, or, if negated, not among them."""

    ids: frozenset[int]
    negated: bool
    text: str = ""  # Of a dialect's marker, for the guard.


@dataclass(frozen=True, slots=True)
class Repeat:
    item: Ref
    least: int
    most: int | None
    unambiguous: bool = False  # Whether it is known that a text splits into items in only one way.


@dataclass(frozen=True, slots=True)
class TwoForms:
    """A part whose exact form makes slow masks, with a wider form that makes quick ones."""

    wide: Ref
    exact: Ref


@dataclass(frozen=True, slots=True)
class Once:
    """No text. The guard lets it pass only if the object lacks one of these keys so far.

    If there is just one key, the object has it from then on.
    """

    keys: frozenset[Hashable]


@dataclass(frozen=True, slots=True)
class Scope:
    """The duty of a rule for an object or an array: the guard remembers what is in it."""


@dataclass(frozen=True, slots=True)
class UniqueItem:
    """The duty of a rule for a comma and an item: the item must be new to its array."""

    comma: str
    as_json: Callable[[str], str]  # From the notation in which the item is written.


Duty = Scope | UniqueItem  # What the guard does about a rule.
Atom = str | CharSet | Tokens | Ref | Repeat | TwoForms | Once
Sequence = tuple[Atom, ...]
Rule = list[Sequence]
Body = Callable[[], Iterable[Sequence]]


class Grammar:
    """Rules under construction. Bodies are built later, so they may refer to each other freely."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.places: list[str] = []
        self.duties: dict[int, Duty] = {}
        self.place = "its root"  # The part of the constraint being lowered, for errors.
        self._named: dict[Hashable, Ref] = {}
        self._pending: deque[tuple[Ref, Body]] = deque()
        self._late: list[tuple[Ref, Body]] = []

    def rule(self, key: Hashable, body: Body, *, late: bool = False) -> Ref:
        """The rule known by `key`. `body` is called once, by `finish`, if the key is new.

        A `late` body is called when no other is waiting, and the newest such body first.
        """
        ref = self._named.get(key)
        if ref is None:
            ref = self._named[key] = Ref(len(self.rules))
            self.rules.append([])
            self.places.append(self.place)
            (self._late if late else self._pending).append((ref, body))
        return ref

    def group(self, *alternatives: Sequence) -> Ref:
        return self.rule(alternatives, lambda: alternatives)

    def guarded(self, duty: Duty, *sequence: Atom) -> Ref:
        """A rule that the guard watches."""
        ref = self.rule((duty, sequence), lambda: [sequence])
        self.duties[ref] = duty
        return ref

    def finish(self) -> None:
        size = 0
        while self._pending or self._late:
            ref, body = self._pending.popleft() if self._pending else self._late.pop()
            self.place = self.places[ref]
            try:
                self.rules[ref] = list(dict.fromkeys(body()))
            except TooLargeError as error:
                raise too_complex(self.place, error) from None
            size += len(self.rules[ref])
            if size > MAX_ALTERNATIVES:
                reason = f"its grammar passes {MAX_ALTERNATIVES:,} alternatives"
                raise too_complex(self.place, reason)


class Pruned(NamedTuple):
    rules: dict[int, Rule]  # Each has its shortest alternative first.
    # These two have only the rules that some text completes.
    shortest: dict[int, int]  # The characters that a rule needs.
    longest: dict[int, int]  # The most that one of its alternatives needs.


def prune(rules: Mapping[int, Rule]) -> Pruned:
    """Drop the alternatives that no text completes, so that the mask has no dead ends.

    The shortest texts come from Knuth's form of Dijkstra's algorithm.
    """
    # These three are by alternative, numbered through all the rules.
    owners: list[int] = []
    lengths: list[int] = []
    missing: list[int] = []
    waiting: dict[int, list[tuple[int, int]]] = defaultdict(list)  # Who needs a rule, how often.
    for number, rule in rules.items():
        for sequence in rule:
            length = needs = 0
            for atom in sequence:
                if type(atom) is Ref:
                    waiting[atom].append((len(owners), 1))
                    needs += 1
                elif isinstance(atom, str):
                    length += len(atom)
                elif isinstance(atom, (CharSet, Tokens)):
                    length += 1
                    needs += not atom  # An empty character class is never met.
                elif needed := _needs(atom):
                    waiting[needed[0]].append((len(owners), needed[1]))
                    needs += 1
            owners.append(number)
            lengths.append(length)
            missing.append(needs)
    ready = sorted((lengths[i], owners[i]) for i, needs in enumerate(missing) if not needs)
    shortest: dict[int, int] = {}
    while ready:
        length, number = heapq.heappop(ready)
        if number not in shortest:
            shortest[number] = length = min(length, 1 << 62)
            for i, times in waiting.get(number, ()):
                lengths[i] += times * length
                missing[i] -= 1
                if not missing[i] and owners[i] not in shortest:
                    heapq.heappush(ready, (lengths[i], owners[i]))
    kept: dict[int, Rule] = {}
    longest = dict(shortest)
    end = 0
    for number, rule in rules.items():
        start, end = end, end + len(rule)
        if len(rule) == 1:
            kept[number] = [] if missing[start] else rule
        elif ways := [i for i in range(start, end) if not missing[i]]:
            ways.sort(key=lengths.__getitem__)
            longest[number] = lengths[ways[-1]]
            kept[number] = [rule[i - start] for i in ways]
        else:
            kept[number] = []
    return Pruned(kept, shortest, longest)


def reachable(rules: Mapping[int, Rule] | list[Rule], root: Ref) -> dict[int, Rule]:
    """The rules that `root` leads to, by their exact forms."""
    found, todo = {int(root): rules[root]}, [root]
    for number in todo:
        for sequence in rules[number]:
            for atom in sequence:
                if type(atom) is Repeat:
                    atom = atom.item
                elif type(atom) is TwoForms:
                    atom = atom.exact
                if type(atom) is Ref and atom not in found:
                    found[int(atom)] = rules[atom]
                    todo.append(atom)
    return found


def dead_end(rules: list[Rule], live: Container[int], rule: int) -> int:
    """From a rule that no text completes, the deepest such rule that it needs."""
    seen = {rule}
    while True:
        atoms = (a for way in rules[rule] for a in way if isinstance(a, (Ref, TwoForms, Repeat)))
        dead = (need[0] for need in map(_needs, atoms) if need and need[0] not in live)
        if (deeper := next((each for each in dead if each not in seen), None)) is None:
            return rule
        seen.add(rule := deeper)


def reduced(most: int | None, by: int = 1) -> int | None:
    """What is left of an upper bound, where None is no bound."""
    return None if most is None else most - by


def _needs(atom: Ref | TwoForms | Repeat | Once) -> tuple[int, int] | None:
    """The rule that an atom can't do without, and how many times it takes it."""
    if isinstance(atom, Ref):
        return atom, 1
    if isinstance(atom, TwoForms):
        return atom.exact, 1
    return (atom.item, atom.least) if isinstance(atom, Repeat) and atom.least else None
