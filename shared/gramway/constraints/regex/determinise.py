"""Turn a pattern's tree into an automaton, lookaheads included.

This is the subset construction. A *place* is a state of the nondeterministic automaton. A *thread*
is a place, with the lookaheads that were passed on the way there and are still undecided. Each such
lookahead is a set of threads of its own, which is stepped along with the main pattern until it
matches or fails.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gramway.constraints.automaton import Automaton, explore
from gramway.constraints.charset import ANY, CharSet
from gramway.constraints.faults import TooLargeError
from gramway.constraints.regex.syntax import Ahead, Behind, Concat, Counted, Either, Node, OneOf

MAX_STEPS = 500_000

Lookaheads = frozenset[tuple["Threads", bool]]  # Undecided lookaheads, and whether each is negated.
Thread = tuple[int, Lookaheads]
Threads = frozenset[Thread]

_DONE = 0  # The place after the pattern, from which any text may follow.
_NO_LOOKAHEADS: Lookaheads = frozenset()
_MATCHED: Threads = frozenset({(_DONE, _NO_LOOKAHEADS)})
_NOWHERE = -1  # Stands for the previous character at the start of the text.


@dataclass
class _Place:
    """A test, or None for a plain fork, and the places that follow it."""

    test: OneOf | Ahead | Behind | None
    then: list[int]
    inner: int = _DONE  # Where a lookahead's own pattern starts.


def determinise(tree: Node) -> Automaton:
    """The texts that begin with a match of `tree`."""
    machine = _Machine()
    start = machine.close([(machine.add(tree, _DONE), _NO_LOOKAHEADS)], _NOWHERE)
    blocks = machine.alphabet()
    return explore(
        start,
        lambda state: ((block, machine.step(state, block[0])) for block in blocks),
        machine.accepts,
    )


class _Machine:
    def __init__(self) -> None:
        self.places = [_Place(OneOf(ANY), [_DONE])]
        self.steps = 0
        # The sets that lookbehinds test the previous character against.
        self.behind: set[CharSet] = set()
        self.closed: dict[tuple[Threads, tuple[bool, ...]], Threads] = {}

    def add(self, node: Node, then: int) -> int:
        """Lay out `node` so that it leads to the place `then`, and return where it starts."""
        self.spend(5)
        match node:
            case Concat(parts):
                for part in reversed(parts):
                    then = self.add(part, then)
                return then
            case Either(parts):
                return self.place(_Place(None, [self.add(part, then) for part in parts]))
            case Counted(item, least, most):
                start = then
                if most is None:
                    start = self.place(_Place(None, [then]))
                    self.places[start].then.append(self.add(item, start))
                for _ in range((most or least) - least):
                    start = self.place(_Place(None, [then, self.add(item, start)]))
                for _ in range(least):
                    start = self.add(item, start)
                return start
            case Ahead(item):
                return self.place(_Place(node, [then], self.add(item, _DONE)))
            case _:
                if isinstance(node, Behind):
                    self.behind.add(node.chars)
                return self.place(_Place(node, [then]))

    def place(self, place: _Place) -> int:
        self.places.append(place)
        return len(self.places) - 1

    def alphabet(self) -> list[CharSet]:
        """The blocks of characters that the pattern can't tell apart."""
        blocks = [ANY]
        for chars in {p.test.chars: 0 for p in self.places if isinstance(p.test, OneOf | Behind)}:
            self.spend(len(blocks))
            blocks = [part for block in blocks for part in (block & chars, block - chars) if part]
        return blocks

    def step(self, state: Threads, point: int) -> Threads:
        self.spend(len(state) // 4 + 1)
        moved = frozenset(self.advance(state, point))
        key = moved, tuple(chars.has(point) for chars in self.behind)
        if key not in self.closed:
            self.closed[key] = self.close(moved, point)
        return self.closed[key]

    def advance(self, state: Threads, point: int) -> Iterator[Thread]:
        for at, lookaheads in state:
            place = self.places[at]
            if isinstance(place.test, OneOf) and place.test.chars.has(point):
                kept = _settle((self.step(inner, point), negated) for inner, negated in lookaheads)
                if kept is not None:
                    yield place.then[0], kept

    def close(self, threads: Iterable[Thread], before: int) -> Threads:
        """The epsilon closure: advance each thread until it needs a character."""
        todo, seen, waiting = list(threads), set(), []
        while todo:
            at, lookaheads = thread = todo.pop()
            if thread in seen:
                continue
            seen.add(thread)
            self.spend(1)
            place = self.places[at]
            if isinstance(place.test, OneOf):
                waiting.append(thread)
            elif isinstance(place.test, Ahead):
                inner = self.close([(place.inner, _NO_LOOKAHEADS)], before)
                if (added := _settle([(inner, place.test.negated)])) is not None:
                    todo.append((place.then[0], lookaheads | added))
            elif place.test is None or place.test.chars.has(before) != place.test.negated:
                todo += ((then, lookaheads) for then in place.then)
        return _MATCHED if (_DONE, _NO_LOOKAHEADS) in seen else frozenset(waiting)

    def accepts(self, state: Threads) -> bool:
        return any(
            at == _DONE and all(self.accepts(inner) != negated for inner, negated in lookaheads)
            for at, lookaheads in state
        )

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TooLargeError("the pattern's automaton is too large to build")


def _settle(lookaheads: Iterable[tuple[Threads, bool]]) -> Lookaheads | None:
    """The lookaheads that are still undecided, or None if one has failed."""
    kept = []
    for state, negated in lookaheads:
        if state and state != _MATCHED:
            kept.append((state, negated))
        elif bool(state) == negated:
            return None
    return frozenset(kept) if kept else _NO_LOOKAHEADS
