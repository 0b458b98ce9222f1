"""The last step of lowering: refuse a grammar that is empty or too large, and print the others."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from gramway.constraints.ebnf import Printer
from gramway.constraints.faults import Cause, blaming, too_complex, unsatisfiable
from gramway.constraints.grammar import Grammar, Ref, dead_end, prune
from gramway.constraints.guard.parser import Parser
from gramway.constraints.tries import factor
from gramway.errors import GramwayError
from gramway.limits import ConstraintLimits

# XGrammar compiles a grammar, and reads forced text, in calls that can't be stopped.
MAX_PRINTED = 6_000_000
MAX_NEEDED = 1_000_000


@dataclass(frozen=True)
class Lowered:
    exact: str  # EBNF for just the texts that may be generated.
    wide: str | None  # EBNF for a superset with quicker masks, where those of `exact` are slow.
    has_tokens: bool  # Whether it has token terminals, which no text matches.
    guard: Parser | None  # For what no grammar can hold: that keys and items are not repeated.
    checked_at_end: tuple[str, ...] = ()  # Pointers to the keywords that none of these enforces.
    unknown: tuple[str, ...] = ()  # Pointers to the first keywords that mean nothing in any draft.
    unknown_rules: tuple[str, ...] = ()  # The same, less those that are known only to annotate.
    loosened: tuple[str, ...] = ()  # Pointers to the parts of tools that could not be read.


@contextmanager
def within_limits(grammar: Grammar, limits: ConstraintLimits) -> Iterator[None]:
    """If lowering runs out of stack or time, say at which part of the constraint."""
    try:
        yield
    except RecursionError:
        raise too_complex(grammar.place, "it is nested too deeply") from None
    except TimeoutError:
        reason = f"it took over {limits.max_compile_seconds:g} s (--max-compile-seconds)"
        late = too_complex(grammar.place, reason)
        raise GramwayError(late.code, late.message) from None  # No time is left to loosen a part.


def finished(
    grammar: Grammar,
    root: Ref,
    inputs: Mapping[str, Ref],
    explain: Callable[[str | None, str], Cause],
) -> Lowered:
    """`inputs` are the rules of tools' inputs, each of which must allow some text too.

    If one allows none, `explain` is given its tool, or None for the root, and where it ends.
    """
    pruned = prune(dict(enumerate(grammar.rules)))
    rules, lengths = pruned.rules, pruned.longest
    for tool, rule in [*inputs.items(), (None, root)]:
        if rule not in lengths:
            place = grammar.places[dead_end(grammar.rules, lengths, rule)]
            with blaming(tool):
                raise unsatisfiable("input" if tool else "answer", explain(tool, place))
    # The shortest of those that are too long is the innermost, and so the cause.
    if long := [number for number, length in lengths.items() if length > MAX_NEEDED]:
        place = grammar.places[min(long, key=lengths.__getitem__)]
        raise too_complex(place, f"it needs over {MAX_NEEDED:,} characters")
    factor(rules, grammar.duties)
    printer = Printer(rules)
    exact, wide = printer.print(root, exact=True), printer.print(root, exact=False)
    if len(exact) > MAX_PRINTED:
        raise too_complex(grammar.places[root], f"its grammar passes {MAX_PRINTED:,} characters")
    guard = Parser.of(pruned, root, grammar.duties) if grammar.duties else None
    return Lowered(exact, None if wide == exact else wide, printer.has_tokens, guard)
