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
    # The token's text, if it is a chat marker such as <tool_call>. The guard needs it.
    text: str = ""


@dataclass(frozen=True, slots=True)
class Repeat:
    item: Ref
    least: int
    most: int | None
    unambiguous: bool = False  # True if a text is known to split into items in only one way.


@dataclass(frozen=True, slots=True)
class TwoForms:
    """Two rules for one part. `exact` is right but slow to mask, and `wide` is a quick superset."""

    wide: Ref
    exact: Ref


@dataclass(frozen=True, slots=True)
class Once:
    """A check for the guard (see `guard`), which keeps an object from repeating a key.

    It matches no text, and passes only if at least one of `keys` is still unused in the current
    object. If it has a single key, passing marks that key as used.
    """

    keys: frozenset[Hashable]


@dataclass(frozen=True, slots=True)
class Scope:
    """Marks a rule as an object or an array, whose keys or items the guard must remember."""


@dataclass(frozen=True, slots=True)
class UniqueItem:
    """Marks a rule as a comma and an item, which must differ from the array's earlier items."""

    comma: str
    # Converts the item to JSON, since tool calls may use another notation.
    as_json: Callable[[str], str]


Duty = Scope | UniqueItem  # What the guard must do when the text enters a rule.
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
        """Get or create the rule for `key`. If it is new, `finish` will call `body` once.

        `late` bodies are called after all the others, the newest first.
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
        """Build the body of every rule, including the rules that those bodies create."""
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
    # A rule that matches no text is missing from the two below.
    shortest: dict[int, int]  # The length of each rule's shortest text.
    # The same, but for whichever of the rule's alternatives needs the most characters.
    longest: dict[int, int]


def prune(rules: Mapping[int, Rule]) -> Pruned:
    """Drop the alternatives that match no text, so that a mask never leads into a dead end.

    The lengths of the shortest texts come from Knuth's generalisation of Dijkstra's algorithm.
    """
    # All alternatives are numbered in one series. For each: its rule, its length so far, and how
    # many of the rules that it needs are not yet known to match anything.
    owners: list[int] = []
    lengths: list[int] = []
    missing: list[int] = []
    # For each rule, the alternatives that need it, and how many times each does.
    waiting: dict[int, list[tuple[int, int]]] = defaultdict(list)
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
                    needs += not atom  # An empty character class never matches.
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
    """The rules that can be reached from `root`. Of a `TwoForms`, only the exact one counts."""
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
    """Starting at a rule that matches no text, find the deepest such rule that it depends on."""
    seen = {rule}
    while True:
        atoms = (a for way in rules[rule] for a in way if isinstance(a, (Ref, TwoForms, Repeat)))
        dead = (need[0] for need in map(_needs, atoms) if need and need[0] not in live)
        if (deeper := next((each for each in dead if each not in seen), None)) is None:
            return rule
        seen.add(rule := deeper)


def reduced(most: int | None, by: int = 1) -> int | None:
    """Subtract from an upper bound. None means no bound, and stays None."""
    return None if most is None else most - by


def _needs(atom: Ref | TwoForms | Repeat | Once) -> tuple[int, int] | None:
    """The rule that an atom can't match without, and the fewest times that it uses the rule."""
    if isinstance(atom, Ref):
        return atom, 1
    if isinstance(atom, TwoForms):
        return atom.exact, 1
    return (atom.item, atom.least) if isinstance(atom, Repeat) and atom.least else None
