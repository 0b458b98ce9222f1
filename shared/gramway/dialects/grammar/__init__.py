"""Lower the calls that a reply may make to one grammar."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from gramway.constraints import causes, lark, regex, schema
from gramway.constraints.charset import CharSet
from gramway.constraints.faults import PartError, blaming, unenforceable
from gramway.constraints.grammar import Grammar, Ref, Repeat, Sequence
from gramway.constraints.lowered import Lowered, finished, within_limits
from gramway.constraints.schema.loosening import loosen
from gramway.constraints.schema.solver import Solver
from gramway.constraints.schema.terms import Object
from gramway.constraints.schema.unknown import Unknown
from gramway.constraints.schema.values import Values
from gramway.constraints.text import Text
from gramway.constraints.writer import Writer
from gramway.dialects.dialect import HOLES, ID, INDEX, NAME, CallSyntax, Literal
from gramway.dialects.grammar.literals import LiteralValues
from gramway.dialects.grammar.members import MemberValues
from gramway.dialects.grammar.spelling import Speller
from gramway.dialects.members import Kinds
from gramway.limits import ConstraintLimits
from gramway.protocol import JsonSchema, Lark, Regex, Tool

LEADING_SPACES = 2
# What the model may write for a call's id and index. Both are discarded: Gramway makes its own ids.
HOLE_PATTERNS = {ID: "[A-Za-z0-9_.:-]{1,64}", INDEX: "[0-9]{1,4}"}


@dataclass(frozen=True)
class Calls:
    """The tool calls that a reply may make: one or more, each to any of `tools`."""

    syntax: CallSyntax
    tokens: tuple[tuple[str, int], ...]  # The syntax's markers that are tokens, with their ids.
    tools: tuple[Tool, ...]
    parallel: bool
    loose: bool  # Whether to allow a little leading whitespace, and the syntax's `casual` patterns.

    @property
    def first(self) -> tuple[str, ...]:
        return self.syntax.first + self.syntax.casual * self.loose


@dataclass(frozen=True, kw_only=True)
class LoweredCalls(Lowered):
    kinds: Mapping[str, Kinds]  # For each tool, the JSON types of its arguments, for the reader.
    tools: tuple[Tool, ...]  # The tools after any loosening. Calls are validated against these.


def lower(calls: Calls, limits: ConstraintLimits) -> LoweredCalls:
    """Lower the calls. If a tool isn't strict, the unusable parts of its schema are dropped."""
    try:
        return _lower(calls, limits)
    except PartError as error:
        found = [_readable(tool, calls, limits, error) for tool in calls.tools]
        if not any(pointers for _, pointers in found):
            raise
    lowered = _lower(replace(calls, tools=tuple(tool for tool, _ in found)), limits)
    return replace(lowered, loosened=tuple(t.name + at for t, pointers in found for at in pointers))


def _readable(
    tool: Tool, calls: Calls, limits: ConstraintLimits, known: PartError
) -> tuple[Tool, list[str]]:
    """Loosen a tool until it can be lowered. Also returns the pointers of what was dropped."""
    if not isinstance(tool.input, JsonSchema) or tool.input.strict:
        if known.tool == tool.name:
            raise known
        return tool, []

    def attempt(input: JsonSchema) -> None:
        if input is tool.input and known.tool == tool.name:
            raise known  # Finding it again could take seconds.
        _lower(replace(calls, tools=(structs.replace(tool, input=input),)), limits)

    input, pointers = loosen(tool.input, attempt)
    return structs.replace(tool, input=input), pointers


def _lower(calls: Calls, limits: ConstraintLimits) -> LoweredCalls:
    grammar = Grammar()
    spell = Speller(grammar, dict(calls.tokens))
    inputs: dict[str, Ref] = {}
    kinds: dict[str, Kinds] = {}
    unmasked: list[str] = []
    unknown: list[str] = []
    with within_limits(grammar, limits):
        for tool in calls.tools:
            own: dict[str, None] = {}
            with blaming(tool.name):
                inputs[tool.name], kinds[tool.name], ignored = _input(
                    tool, calls.syntax, spell, limits, own
                )
                if own and isinstance(tool.input, JsonSchema) and tool.input.strict:
                    raise unenforceable(own)
            unmasked += (tool.name + pointer for pointer in own)
            unknown += (tool.name + pointer for pointer in ignored.rules)
        grammar.place = "the tools"
        root = _calls(calls, inputs, spell)
        grammar.finish()
    lowered = finished(grammar, root, inputs, partial(causes.in_tool, calls.tools, limits))
    lowered = replace(lowered, checked_at_end=tuple(unmasked), unknown_rules=tuple(unknown))
    return LoweredCalls(**vars(lowered), kinds=kinds, tools=calls.tools)


def _input(
    tool: Tool,
    syntax: CallSyntax,
    spell: Speller,
    limits: ConstraintLimits,
    unmasked: dict[str, None],
) -> tuple[Ref, Kinds, Unknown]:
    grammar, notation, input = spell.grammar, syntax.arguments, tool.input
    if isinstance(input, JsonSchema):
        document, json, term = schema.read(input, limits, grammar, unmasked)
        term, unknown = schema.as_arguments(document, term), Unknown.of(document)
    else:
        json = Values(grammar, Solver(unmasked, steps=0), extra_properties=False)
        unknown = Unknown()
    values = (
        LiteralValues(json, notation, spell)
        if isinstance(notation, Literal)
        else MemberValues(json, notation, spell)
    )
    if isinstance(input, JsonSchema):
        grammar.place = "#"
        shapes = [shape for shape in values.solver.shapes(term) if isinstance(shape, Object)]
        rule = grammar.group(*values.objects.lower(shapes))
    else:
        rule = grammar.group(*values.custom(lambda writer, within: _text(input, writer, within)))
    grammar.finish()
    return rule, values.kinds if isinstance(values, MemberValues) else {}, unknown


def _text(format: Regex | Lark, writer: Writer, within: Text) -> Ref:
    """Lower the input of a custom tool, which takes free text rather than JSON."""
    if isinstance(format, Lark):
        return lark.lower(format.source, writer, within)
    writer.grammar.place = "the regex"
    return regex.lower(format.pattern, writer, within)


def _calls(calls: Calls, inputs: Mapping[str, Ref], spell: Speller) -> Ref:
    grammar, syntax = spell.grammar, calls.syntax
    plain = Writer(grammar)

    def atoms(pattern: str) -> Sequence:
        parts = re.split(HOLES, pattern)
        return tuple(
            regex.lower(HOLE_PATTERNS[part], plain) if part in HOLE_PATTERNS else spell(part)
            for part in parts
        )

    def call(patterns: Iterable[str]) -> Ref:
        """The text before the name is shared, so a mask needn't match it once for each tool."""
        ways = []
        for before, _, after in (pattern.partition(NAME) for pattern in patterns):
            named = ((name, *atoms(after.replace(NAME, name)), inputs[name]) for name in inputs)
            ways.append((*atoms(before), grammar.group(*named)))
        return grammar.group(*ways)

    spaces = Repeat(grammar.group((CharSet.of(" \n"),)), 0, LEADING_SPACES * calls.loose)
    more = Repeat(call(syntax.next), 0, None if calls.parallel and syntax.next else 0)
    # If only one call is allowed, a line break after it would just waste a forward pass.
    last = [each for each in syntax.last if calls.parallel or each == each.rstrip()]
    return grammar.group((spaces, call(calls.first), more, grammar.group(*map(atoms, last))))
