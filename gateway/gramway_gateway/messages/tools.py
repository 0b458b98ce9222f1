"""Anthropic's tools and tool_choice, in the terms of the other APIs."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct, field

from gramway.errors import Code, GramwayError
from gramway_gateway.refusals import invalid, unsupported
from gramway_gateway.tools import Member


class AnthropicTool(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Raw = field(default_factory=Raw)
    input_examples: list[Raw] | None = None
    strict: bool | None = None
    allowed_callers: list[str] | None = None
    defer_loading: bool | None = None

    def member(self, place: str) -> Member:
        if self.type not in (None, "custom"):
            message = (
                f"{place} has the type {self.type[:64]!r}. Gramway has none of the tools that "
                "Anthropic runs or defines. Give a tool a name and an input_schema, and no type."
            )
            raise GramwayError(Code.UNSUPPORTED_FIELD, message, place)
        if not self.input_schema:
            raise invalid(f"{place}.input_schema", "is missing")
        if self.allowed_callers and "direct" not in self.allowed_callers:
            raise unsupported(f"{place}.allowed_callers", "Calling a tool from code")
        examples = (msgspec.json.format(each, indent=0) for each in self.input_examples or ())
        lines = self.description, *(f"Example input: {each.decode()}" for each in examples)
        return Member(
            type="function",
            name=self.name,
            description="\n".join(filter(None, lines)),
            parameters=self.input_schema,
            strict=self.strict,
        )


class AnthropicToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def mode_and_names(self) -> tuple[str, list[str] | None]:
        if self.type != "tool":
            return "required" if self.type == "any" else self.type, None
        if not self.name:
            raise invalid("tool_choice.name", "is missing")
        return "named", [self.name]
