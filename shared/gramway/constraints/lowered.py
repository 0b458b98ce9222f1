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

# Limits in characters, on the printed grammar and on the shortest text that a rule allows. They are
# needed because XGrammar's calls to compile a grammar and to read forced text can't be interrupted.
MAX_PRINTED = 6_000_000
MAX_NEEDED = 1_000_000


@dataclass(frozen=True)
class Lowered:
    exact: str  # EBNF for exactly the texts that may be generated.
    wide: str | None  # EBNF for a superset with quicker masks. None if `exact` is quick already.
    has_tokens: bool  # Whether any terminal names token ids, which plain text can't match.
    guard: Parser | None  # Rejects repeated keys and items, which EBNF can't express.
    # JSON pointers to the keywords that are only checked on the finished answer.
    checked_at_end: tuple[str, ...] = ()
    # Pointers to the keywords that no JSON Schema draft defines (the first 100).
    unknown: tuple[str, ...] = ()
    # Likewise, but without the known annotations, such as `example`.
    unknown_rules: tuple[str, ...] = ()
    # Pointers to the parts of tools' schemas that were dropped as unusable.
    loosened: tuple[str, ...] = ()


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
    """Check the grammar and print it.

    `inputs` has the rule for each tool's input. If one of those or `root` matches no text,
    `explain` gives the cause. It is called with the tool's name (None for `root`) and the place of
    the dead end.
    """
    pruned = prune(dict(enumerate(grammar.rules)))
    rules, lengths = pruned.rules, pruned.longest
    for tool, rule in [*inputs.items(), (None, root)]:
        if rule not in lengths:
            place = grammar.places[dead_end(grammar.rules, lengths, rule)]
            with blaming(tool):
                raise unsatisfiable("input" if tool else "answer", explain(tool, place))
    # Of the rules that are too long, the shortest is the innermost, so it gets the blame.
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
