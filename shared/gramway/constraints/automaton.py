"""Deterministic finite automata over characters.

Patterns are turned into these so that they can be intersected (`a & b`) and negated (`~a`).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TypeVar

from gramway.constraints.charset import ANY, NONE, CharSet, span
from gramway.constraints.faults import TooLargeError

MAX_STATES = 10_000

S = TypeVar("S", bound=Hashable)
Edges = tuple[tuple[CharSet, int], ...]


@dataclass(frozen=True, eq=False)
class Automaton:
    """A set of texts. State 0 is the start, and every state can reach an accepting one.

    An automaton with no states matches nothing, and is falsy.
    """

    edges: tuple[Edges, ...]
    accepting: frozenset[int]

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __and__(self, other: "Automaton") -> "Automaton":
        return _intersect(self, other)

    def __invert__(self) -> "Automaton":
        return _complement(self)

    def matches(self, text: str) -> bool:
        if self is EVERYTHING:
            return True
        state = 0
        for point in map(ord, text if self else ""):
            state = next((to for chars, to in self.edges[state] if chars.has(point)), -1)
            if state < 0:
                return False
        return state in self.accepting

    @cached_property
    def shortest(self) -> dict[int, int]:
        """For each state, the fewest characters that lead to an accepting one."""
        return _distances(self.edges, self.accepting)

    @cached_property
    def loops(self) -> dict[int, CharSet]:
        """The states with an edge to themselves, each with the characters on that edge."""
        return {q: chars for q, out in enumerate(self.edges) for chars, to in out if to == q}

    @cached_property
    def distances_to(self) -> Callable[[int], dict[int, int]]:
        return cache(lambda goal: _distances(self.edges, [goal]))

    @cached_property
    def hubs(self) -> set[int]:
        """The states that a long text keeps returning to.

        These are the states with a self-loop, and the states of any cycle that can't pass through a
        self-loop.
        """
        hubs = set(self.loops)
        for state, out in enumerate(self.edges if self.longest is None else ()):
            back = self.distances_to(state)
            looping = any(q in back and state in self.distances_to(q) for q in self.loops)
            if not looping and any(to in back for _, to in out):
                hubs.add(state)
        return hubs

    @cached_property
    def longest(self) -> dict[int, int] | None:
        """For each state, the length of the longest path from it, not counting self-loops.

        None if the automaton has any longer cycle.
        """
        lengths: dict[int, int] = {}
        for state in _postorder(self.edges):
            targets = [to for _, to in self.edges[state] if to != state]
            if any(to not in lengths for to in targets):
                return None
            lengths[state] = max((lengths[to] + 1 for to in targets), default=0)
        return lengths


def explore(
    start: S,
    step: Callable[[S], Iterable[tuple[CharSet, S]]],
    accepts: Callable[[S], bool],
    limit: int = MAX_STATES,
) -> Automaton:
    """Build an automaton from all the states that `step` can reach from `start`.

    `step` gives a state's edges. Their character sets must not overlap.
    """
    numbers, states = {start: 0}, [start]
    edges: list[Edges] = []
    for state in states:
        out = []
        for chars, target in step(state):
            if chars:
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
                out.append((chars, numbers[target]))
        edges.append(tuple(out))
        if len(states) > limit:
            raise TooLargeError(f"its automaton has more than {limit:,} states")
    return _reduce(edges, {q for q, state in enumerate(states) if accepts(state)})


def of_words(words: Iterable[str]) -> Automaton:
    trie: list[dict[str, int]] = [{}]
    ends = set()
    for word in words:
        node = 0
        for character in word:
            node = trie[node].setdefault(character, len(trie))
            if node == len(trie):
                trie.append({})
        ends.add(node)
    edges = [tuple((span(c, c), to) for c, to in out.items()) for out in trie]
    return _reduce(edges, ends)


@lru_cache(maxsize=256)
def _intersect(a: Automaton, b: Automaton) -> Automaton:
    if a is EVERYTHING or not b:
        return b
    if b is EVERYTHING or not a:
        return a
    return explore(
        (0, 0),
        lambda at: ((x & y, (p, q)) for x, p in a.edges[at[0]] for y, q in b.edges[at[1]]),
        lambda at: at[0] in a.accepting and at[1] in b.accepting,
        MAX_STATES + 2 * (len(a.edges) + len(b.edges)),
    )


@lru_cache(maxsize=256)
def _complement(a: Automaton) -> Automaton:
    sink = len(a.edges)
    edges = []
    for out in (*a.edges, ()):
        rest = ANY
        for chars, _ in out:
            rest -= chars
        edges.append((*out, (rest, sink)) if rest else out)
    return _reduce(edges, set(range(sink + 1)) - a.accepting)


def _reduce(edges: list[Edges], accepting: set[int]) -> Automaton:
    """Drop the dead states, and merge equivalent states, working back from the end.

    This takes linear time, and the result is nearly minimal.
    """
    live = _distances(edges, accepting)
    if 0 not in live:
        return NOTHING
    twin = list(range(len(edges)))
    seen: dict[Hashable, int] = {}

    def merged(state: int) -> dict[int, CharSet]:
        out: dict[int, CharSet] = {}
        for chars, to in edges[state]:
            if to in live:
                out[twin[to]] = out[twin[to]] | chars if twin[to] in out else chars
        return out

    for state in _postorder(edges):
        if state in live:
            key = (state in accepting, frozenset(merged(state).items()))
            twin[state] = seen.setdefault(key, state)
    numbers, kept = {twin[0]: 0}, [twin[0]]
    reduced = []
    for state in kept:
        out = merged(state)
        for to in out:
            if numbers.setdefault(to, len(kept)) == len(kept):
                kept.append(to)
        reduced.append(tuple((chars, numbers[to]) for to, chars in out.items()))
    return Automaton(tuple(reduced), frozenset(numbers[q] for q in kept if q in accepting))


def _distances(edges: Iterable[Edges], goals: Iterable[int]) -> dict[int, int]:
    sources = defaultdict(list)
    for state, out in enumerate(edges):
        for _, to in out:
            sources[to].append(state)
    distances = dict.fromkeys(goals, 0)
    queue = list(distances)
    for state in queue:
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                queue.append(source)
    return distances


def _postorder(edges: list[Edges] | tuple[Edges, ...]) -> Iterator[int]:
    seen, stack = {0}, [(0, iter(edges[0]))]
    while stack:
        for _, to in stack[-1][1]:
            if to not in seen:
                seen.add(to)
                stack.append((to, iter(edges[to])))
                break
        else:
            yield stack.pop()[0]


def alphabet(out: Edges) -> CharSet:
    """All the characters on one state's edges."""
    union = NONE
    for chars, _ in out:
        union |= chars
    return union


NOTHING = Automaton((), frozenset())
EVERYTHING = Automaton((((ANY, 0),),), frozenset({0}))
