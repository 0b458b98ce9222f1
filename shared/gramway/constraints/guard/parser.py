"""Follow a text through a grammar's rules, and remember what each object and array holds.

The text may fit the grammar in several ways, as in an `anyOf`. Each way is a `Thread` (a parser's
thread, not the operating system's), with its own memory. Threads that enter the same rule at the
same position share that work, as in Earley's algorithm.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from gramway.constraints.charset import CharSet
from gramway.constraints.grammar import (
    Atom,
    Duty,
    Once,
    Pruned,
    Ref,
    Repeat,
    Rule,
    Scope,
    Sequence,
    Tokens,
    TwoForms,
    UniqueItem,
    reachable,
    reduced,
)

Memory = frozenset[Hashable]  # The keys of the innermost object, or the items of the array.

_EMPTY: Memory = frozenset()
_read_json = msgspec.json.Decoder(float_hook=Decimal).decode


class _EndScope(NamedTuple):
    outer: Memory


class _EndItem(NamedTuple):
    duty: UniqueItem
    start: int  # Where the item began in the text.


@dataclass(slots=True, eq=False)
class Link:
    """An atom, and all that follows it in its alternative."""

    atom: Atom | _EndScope | _EndItem
    rest: "Link | None"


@dataclass(slots=True, eq=False)
class Call:
    """A rule that was entered at one place in the text."""

    at_risk: bool  # True inside a `uniqueItems` item that could still turn out to be a repeat.
    callers: list[tuple[Link | None, "Call"]] = field(default_factory=list)


class Thread(NamedTuple):
    """One way to read the text so far. It waits at a terminal."""

    link: Link
    offset: int  # How much of a literal has been read.
    memory: Memory
    call: Call

    def fixed_text(self) -> str:
        """The text that this thread must read next, or "" if it has a choice."""
        atom = self.link.atom
        if isinstance(atom, CharSet) and atom.size() == 1:
            return chr(atom[0])
        return atom[self.offset :] if isinstance(atom, str) else ""


class State(NamedTuple):
    text: str
    threads: list[Thread]  # Those that could finish soonest come first.
    complete: bool


_Place = tuple[Link | None, Memory, Call]


@dataclass(eq=False)
class Parser:
    """A grammar, ready to follow texts. Its methods are thread-safe."""

    root: Ref
    rules: Mapping[int, Rule]  # Each has its shortest alternative first.
    duties: Mapping[int, Duty]
    may_be_empty: frozenset[int]
    _links: dict[Ref | Repeat, list[Link | None]] = field(default_factory=dict)

    @staticmethod
    def of(pruned: Pruned, root: Ref, duties: Mapping[int, Duty]) -> "Parser":
        rules = reachable(pruned.rules, root)
        empty = frozenset(number for number in rules if pruned.shortest.get(number) == 0)
        return Parser(root, rules, duties, empty)

    def start(self, *, at_risk: bool = False) -> State:
        return self._spread("", [(Link(self.root, None), _EMPTY, Call(at_risk))], [])

    def read(self, state: State, text: str, token: int | None = None) -> State:
        """The state after more text. If `token` is given, the text is that token's."""
        as_token = [
            thread
            for thread in state.threads
            if type(atom := thread.link.atom) is Tokens and token in atom.ids
        ]
        whole, at = state.text + text, len(state.text)
        while at < len(whole):
            if not state.threads:
                state = State(whole, [], False)
                break
            state = self._step(state.threads, whole, at)
            at = len(state.text)
        if not as_token:
            return state
        other = self.past(as_token, whole)
        return State(whole, state.threads + other.threads, state.complete or other.complete)

    def past(self, threads: Iterable[Thread], text: str) -> State:
        """The state after each of these threads reads its terminal.

        `text` is the whole text then.
        """
        return self._spread(
            text, [(link.rest, memory, call) for link, _, memory, call in threads], []
        )

    def _step(self, threads: list[Thread], whole: str, at: int) -> State:
        """Read one character, or more if every thread is within a literal."""
        size = len(whole) - at
        for link, offset, _, _ in threads:
            size = min(size, len(link.atom) - offset) if type(link.atom) is str else 1
        piece, moved, waiting = whole[at : at + size], list[_Place](), []
        for link, offset, memory, call in threads:
            atom = link.atom
            if type(atom) is CharSet and atom.has(ord(piece)):
                moved.append((link.rest, memory, call))
            elif type(atom) is str and atom.startswith(piece, offset):
                if offset + size == len(atom):
                    moved.append((link.rest, memory, call))
                else:
                    waiting.append(Thread(link, offset + size, memory, call))
        text = whole[: at + size]
        return self._spread(text, moved, waiting) if moved else State(text, waiting, False)

    def _spread(self, text: str, places: list[_Place], waiting: list[Thread]) -> State:
        """Advance from `places`, into and out of rules, until each thread is at a terminal."""
        threads, complete, seen = [], False, set()
        calls: dict[tuple[Ref | Repeat, Memory, bool], Call] = {}
        ended: set[tuple[Call, Memory]] = set()
        todo = places[::-1]
        while todo:
            if (place := todo.pop()) in seen:
                continue
            seen.add(place)
            link, memory, call = place
            if link is None:
                complete = complete or not call.callers
                ended.add((call, memory))
                todo += [(rest, memory, caller) for rest, caller in reversed(call.callers)]
                continue
            atom, rest = link.atom, link.rest
            if type(atom) is Ref or type(atom) is Repeat:
                at_risk, duty = call.at_risk, self.duties.get(atom)  # type: ignore[arg-type]
                if isinstance(duty, Scope):
                    rest, memory = Link(_EndScope(memory), rest), _EMPTY
                elif duty:
                    rest, at_risk = Link(_EndItem(duty, len(text)), rest), at_risk or bool(memory)
                # A tail call: the inner rule returns straight to this rule's caller.
                if rest is None:
                    inner = call
                elif (key := (atom, memory, at_risk)) in calls:
                    calls[key].callers.append((rest, call))
                    todo += [(rest, memory, call)] * ((calls[key], memory) in ended)
                    continue
                else:
                    inner = calls[key] = Call(at_risk, [(rest, call)])
                todo += [(first, memory, inner) for first in self._alternatives(atom)]
            elif type(atom) is Once:
                if not atom.keys <= memory:
                    todo.append((rest, memory | atom.keys if len(atom.keys) == 1 else memory, call))
            elif type(atom) is _EndScope:
                todo.append((rest, atom.outer, call))
            elif type(atom) is _EndItem:
                if (value := value_of(atom.duty, text[atom.start :])) not in memory:
                    todo.append((rest, memory | {value}, call))
            else:
                threads.append(Thread(link, 0, memory, call))
        return State(text, threads + waiting, complete)

    def _alternatives(self, key: Ref | Repeat) -> list[Link | None]:
        """A rule's alternatives in reverse order, ready to be pushed on a stack."""
        if (links := self._links.get(key)) is None:
            rule = self._unrolled(key) if isinstance(key, Repeat) else self.rules[key]
            links = self._links.setdefault(key, [_linked(way) for way in reversed(rule)])
        return links

    def _unrolled(self, repeat: Repeat) -> Rule:
        item, least, most = repeat.item, repeat.least, repeat.most
        # Counting empty items would never end, so the count is left to XGrammar.
        if item in self.may_be_empty:
            least, most = 0, None if most else most
        again: Rule = [(item, Repeat(item, max(least - 1, 0), reduced(most)))]
        return [()] * (not least) + again * (most != 0)


def value_of(duty: UniqueItem, text: str) -> Hashable:
    """An item's value, in a form that is equal for two items if they are equal as JSON."""
    return _hashable(_read_json(duty.as_json(text.removeprefix(duty.comma))))


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset([(name, _hashable(inner)) for name, inner in value.items()])
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    # Most clients read a decimal as a double, so items must differ as doubles.
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return (bool, value) if isinstance(value, bool) else value  # In Python, True equals 1.


def _linked(sequence: Sequence) -> Link | None:
    link = None
    for atom in reversed(sequence):
        if atom != "":
            link = Link(atom.exact if isinstance(atom, TwoForms) else atom, link)
    return link
