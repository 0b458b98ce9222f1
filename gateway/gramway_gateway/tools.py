"""A request's `tools` and `tool_choice`, in Chat's nested form or the flat form of Responses."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct, field
from msgspec.structs import asdict, replace

from gramway.errors import Code, GramwayError
from gramway.protocol import ANY_TEXT, JsonSchema, Lark, Regex, Tool, Tools
from gramway_gateway import parameters
from gramway_gateway.constraints import Constrained
from gramway_gateway.enums import unsupported_type
from gramway_gateway.refusals import invalid
from gramway_gateway.settings import Rules

_NAME = re.compile(r"[A-Za-z0-9_.:/-]{1,128}")
_TYPES = ("function", "custom")


class Grammar(Struct, omit_defaults=True, kw_only=True):
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None


class Format(Grammar, kw_only=True):
    type: Literal["text", "grammar"]
    grammar: Grammar | None = None

    def flat(self) -> "Format":
        return Format(type=self.type, **asdict(self.grammar)) if self.grammar else self


class Definition(Struct, omit_defaults=True, kw_only=True):
    name: str | None = None
    description: str | None = None
    parameters: Raw = field(default_factory=Raw)
    strict: bool | None = None
    format: Format | None = None


class Member(Definition, kw_only=True):
    type: str
    function: Definition | None = None
    custom: Definition | None = None
    namespace: str | None = None  # For a `tool_choice` that names a tool in a namespace.

    def flat(self) -> "Member":
        nested = self.function or self.custom
        return Member(type=self.type, **asdict(nested)) if nested else self


class WireTool(Member, kw_only=True):
    tools: list[Member] | None = None  # The tools in it, if its type is "namespace".


class Allowed(Struct, omit_defaults=True, kw_only=True):
    mode: Literal["auto", "required"]
    tools: list[Member]


class ToolChoice(Member, kw_only=True):
    mode: Literal["auto", "required"] | None = None
    tools: list[Member] | None = None
    allowed_tools: Allowed | None = None


class Tooled(Constrained, kw_only=True):
    tools: list[WireTool] | None = None
    tool_choice: Literal["none", "auto", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None

    def members(self) -> Iterator[tuple[str, Member]]:
        """Each tool's place in the request, and the tool in flat form with its `namespace` set."""
        for index, tool in enumerate(self.tools or ()):
            if tool.type != "namespace":
                yield f"tools[{index}]", replace(tool.flat(), namespace=None)
                continue
            for inner, member in enumerate(tool.tools or ()):
                yield f"tools[{index}].tools[{inner}]", replace(member.flat(), namespace=tool.name)

    def toolset(self, rules: Rules) -> Tools | None:
        offered: dict[str, Tool] = {}
        for place, member in self.members():
            if len(offered) == (limit := rules.limits.max_tools):
                message = f"A request may have at most {limit} tools (--max-tools)."
                raise GramwayError(Code.LIMIT_EXCEEDED, message, "tools")
            tool = self._tool(place, member, rules)
            if offered.setdefault(tool.name, tool) is not tool:
                raise invalid(place, f"has the name of an earlier tool, {tool.name}")
        mode, chosen = self._choice()
        for name in chosen or ():
            if name not in offered:
                raise invalid("tool_choice", f"names {name[:128]!r}, which is not among the tools")
        allowed = set(offered if chosen is None else chosen)
        if not allowed and mode in ("required", "named"):
            raise invalid("tool_choice", "requires a call, and there is no tool to call")
        if not allowed or mode == "none":
            return None
        return Tools(
            tuple(replace(tool, allowed=name in allowed) for name, tool in offered.items()),
            required=mode != "auto",
            parallel=self.parallel_tool_calls is not False and mode != "named",
        )

    def replaced_parameters(self) -> Iterator[str]:
        """A pointer for each function whose `parameters` were unusable, and so allow any object."""
        for _, member in self.members():
            if member.type == "function" and not parameters.schema(member.parameters):
                yield full_name(member.name, member.namespace) + "#"

    def _choice(self) -> tuple[str, list[str] | None]:
        choice = self.tool_choice or "auto"
        if isinstance(choice, str):
            return choice, None
        if choice.type in _TYPES:
            return "named", [full_name(choice.flat().name, choice.namespace)]
        if choice.type != "allowed_tools":
            raise unsupported_type("tool_choice", choice.type, (*_TYPES, "allowed_tools"))
        allowed = choice.allowed_tools or choice
        if not allowed.mode or allowed.tools is None:
            raise invalid("tool_choice", "needs a mode and its tools")
        return allowed.mode, [full_name(each.flat().name, each.namespace) for each in allowed.tools]

    def _tool(self, place: str, member: Member, rules: Rules) -> Tool:
        if member.type not in _TYPES:
            nested = ".tools[" in place
            raise unsupported_type(place, member.type, _TYPES if nested else (*_TYPES, "namespace"))
        name = full_name(member.name, member.namespace)
        if not member.name or not _NAME.fullmatch(name):
            raise invalid(place, "needs a name of 1 to 128 letters, digits and _ . : / -")
        if member.type == "custom":
            input: JsonSchema | Regex | Lark = _format(place, member.format)
        else:
            source = parameters.schema(member.parameters)
            if not source and (member.strict or self.strict) and not rules.lenient:
                raise invalid(place, "needs a JSON Schema object for its parameters")
            input = JsonSchema(source or parameters.ANY, bool(member.strict))
        return Tool(name, member.description or "", self.settled(place, input, rules))


def full_name(name: str | None, namespace: str | None) -> str:
    """The name by which the model calls a tool."""
    return ".".join(filter(None, (namespace, name)))


def _format(place: str, format: Format | None) -> Regex | Lark:
    if not format or format.type == "text":
        return ANY_TEXT
    grammar = format.flat()
    if not grammar.syntax or grammar.definition is None:
        raise invalid(f"{place}.format", "needs a syntax and a definition")
    return Lark(grammar.definition) if grammar.syntax == "lark" else Regex(grammar.definition)
