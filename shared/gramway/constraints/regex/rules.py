"""Lower a pattern's tree straight to rules, for when its automaton would be too large.

Rules can count without unrolling and need not be deterministic. But they can't express lookarounds,
be intersected with another pattern, or be negated.
"""

from collections.abc import Iterable
from functools import cache, partial
from itertools import chain, groupby

from gramway.constraints.charset import ANY, CharSet
from gramway.constraints.faults import UnmaskableError
from gramway.constraints.grammar import Atom, Repeat, Rule, Sequence
from gramway.constraints.regex.syntax import END, START, Concat, Counted, Either, Node, OneOf, parse
from gramway.constraints.writer import Writer

_ANYTHING = Counted(OneOf(ANY), 0, None)


def lower(pattern: str, writer: Writer, *, whole: bool) -> Rule:
    """Raises UnmaskableError on a lookaround or an anchor, except a leading ^ or a final $."""
    group, character = writer.grammar.group, cache(partial(_character, writer))

    def sequence(node: Node) -> Sequence:
        match node:
            case OneOf():
                return (character(node.chars),)
            case Concat(parts):
                return _joined(chain.from_iterable(map(sequence, parts)))
            case Either(parts):
                return (group(*map(sequence, parts)),)
            case Counted(item, least, most):
                return (Repeat(group(sequence(item)), least, most),)
        raise UnmaskableError("a lookaround in so large a pattern")

    tree, rule = parse(pattern), []
    for branch in tree.parts if isinstance(tree, Either) else [tree]:
        parts = branch.parts if isinstance(branch, Concat) else (branch,)
        padding = () if whole else (_ANYTHING,)
        parts = parts[1:] if parts[:1] == (START,) else padding + parts
        parts = parts[:-1] if parts[-1:] == (END,) else parts + padding
        rule.append((*sequence(Concat(parts)), writer.end))
    return rule


def _character(writer: Writer, chars: CharSet) -> Atom:
    """A single character becomes a literal, so that `tries` can factor a list of words."""
    spellings = writer.spell(chars)
    if spellings == [(chars,)] and len(chars) == 2 and chars[1] == chars[0] + 1:
        return chr(chars[0])
    return writer.grammar.group(*spellings)


def _joined(atoms: Iterable[Atom]) -> Sequence:
    joined: list[Atom] = []
    for kind, run in groupby(atoms, type):
        alike = list(run)
        joined += ["".join(map(str, alike))] if kind is str else alike
    return tuple(joined)
