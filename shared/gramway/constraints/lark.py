"""Lower a Lark grammar. Lark itself reads it, into plain rules over regular expressions."""

import re
from collections import defaultdict
from dataclasses import replace

from lark.exceptions import LarkError
from lark.grammar import Symbol
from lark.lexer import Pattern, PatternStr
from lark.load_grammar import load_grammar, stdlib_loader

from gramway.constraints import regex
from gramway.constraints.automaton import explore
from gramway.constraints.faults import TooLargeError, UnmaskableError, invalid
from gramway.constraints.grammar import Ref, Repeat, Rule, Sequence
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer

# The most %ignore matches between two terminals, so that whitespace can't go on for ever.
MAX_IGNORED = 8

_LAZY = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|([*+?}]\?)", re.DOTALL)


def lower(source: str, writer: Writer, within: Text) -> Ref:
    """Return the grammar's start rule. Each terminal is restricted to the texts in `within`."""
    grammar, inner = writer.grammar, replace(writer, end="")
    grammar.place = "the Lark grammar"
    text = source.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        loaded, _ = load_grammar(text, "<grammar>", [_only_common], False)
        terminals, rules, ignored = loaded.compile(["start"], set())
    except (LarkError, AssertionError, ValueError, re.error) as error:
        raise invalid(grammar.place, str(error).strip().partition("\n")[0][:300]) from None
    words = {}
    for terminal in terminals:
        grammar.place = f"the terminal {terminal.name}"
        words[terminal.name] = _terminal(terminal.pattern, inner, within)
    grammar.place = "the Lark grammar"
    blank = grammar.group(*(words[name] for name in ignored))
    gap: Sequence = (Repeat(blank, 0, MAX_IGNORED),) if ignored else ()
    bodies: dict[str, Rule] = defaultdict(list)

    def named(name: str) -> Ref:
        return grammar.rule((inner, name), lambda: bodies[name])

    def atoms(symbol: Symbol) -> Sequence:
        if not symbol.is_term:
            return (named(symbol.name),)
        if symbol.name not in words:
            raise invalid(grammar.place, f"{symbol.name} is declared, and has no pattern")
        return (*gap, *words[symbol.name])

    for rule in rules:
        bodies[rule.origin.name].append(tuple(a for s in rule.expansion for a in atoms(s)))
    if "start" not in bodies:
        raise invalid(grammar.place, "there is no rule named start")
    return grammar.group((named("start"), writer.end))


def _terminal(pattern: Pattern, writer: Writer, within: Text) -> Sequence:
    source = pattern.to_regexp()
    if isinstance(pattern, PatternStr) or not any(_LAZY.findall(source)):
        return (regex.lower(source, writer, within),)
    try:
        return (writer.lower(_shortest(regex.texts(source, whole=True)) & within),)
    except (ValueError, UnmaskableError, TooLargeError) as error:
        raise invalid(writer.grammar.place, error) from None


def _shortest(text: Text) -> Text:
    """Keep only the shortest matches, as a lazy pattern such as ESCAPED_STRING's does."""
    if not text:
        return text
    edges, accepting = text.automaton.edges, text.automaton.accepting
    if text.least:
        return replace(text, most=text.least)
    return Text(explore(0, lambda q: () if q in accepting else edges[q], accepting.__contains__))


def _only_common(base: object, path: str) -> tuple[object, str]:
    """Allow only `%import common`. Lark's own loaders would read any file on this machine."""
    if path != "common.lark":
        raise ValueError("only `common` can be imported")
    return stdlib_loader(None, path)
