"""Look ahead for a way to finish an array's item without repeating an earlier one."""

from collections.abc import Iterator
from itertools import islice

from gramway.constraints.charset import CharSet
from gramway.constraints.grammar import Grammar, Ref, Tokens, UniqueItem, prune, reachable
from gramway.constraints.guard.parser import Parser, State, Thread, value_of

# Where more characters than this are allowed, as in free text, an item can always be made new.
PLENTY = 100_000
# A search gives up after this many steps, and some more for each character of the earlier items.
STEPS, STEPS_PER_CHARACTER = 20_000, 20


def way_out(parser: Parser, state: State, first: CharSet | None) -> str | None:
    """Find a continuation after which no item can be a repeat, or None if the search fails.

    If `first` is given, the continuation must start with one of its characters.
    """
    if first is None and _is_safe(state):
        return ""
    steps = STEPS + STEPS_PER_CHARACTER * len(state.text)
    for later in islice(_futures(parser, state, first), steps):
        if _is_safe(later):
            return later.text[len(state.text) :]
    return None


def has_values(grammar: Grammar, rule: Ref, item: UniqueItem, count: int) -> bool | None:
    """Whether a built rule matches at least `count` different values.

    None if the search gives up.
    """
    parser = Parser.of(prune(reachable(grammar.rules, rule)), rule, grammar.duties)
    values, futures = set(), _futures(parser, parser.start(at_risk=True), None)
    for state in islice(futures, STEPS):
        if state.complete:
            values.add(value_of(item, state.text))
        if len(values) >= count or any(map(_has_plenty, state.threads)):
            return True
    return None if next(futures, None) else False


def _is_safe(state: State) -> bool:
    return state.complete or any(
        not each.call.at_risk or _has_plenty(each) for each in state.threads
    )


def _has_plenty(thread: Thread) -> bool:
    return isinstance(chars := thread.link.atom, CharSet) and chars.size() > PLENTY


def _futures(parser: Parser, state: State, first: CharSet | None) -> Iterator[State]:
    """The states that can follow, depth first."""
    stack = [_next_states(parser, state, first)]
    while stack:
        if later := next(stack[-1], None):
            yield later
            stack.append(_next_states(parser, later, None))
        else:
            stack.pop()


def _next_states(parser: Parser, state: State, first: CharSet | None) -> Iterator[State]:
    for thread in state.threads:
        for text in _texts(thread, first):
            yield parser.past([thread], state.text + text)


def _texts(thread: Thread, first: CharSet | None) -> Iterator[str]:
    """The ways to write a thread's terminal."""
    atom = thread.link.atom
    if isinstance(atom, CharSet):
        for low, high in (atom if first is None else atom & first).ranges():
            yield from map(chr, range(low, high + 1))
    else:
        text = atom.text if isinstance(atom, Tokens) else thread.fixed_text()
        if first is None or first.has(ord(text[0])):
            yield text
