"""A Responses request: the job that it asks for, and the fields that its response repeats."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gramway.protocol import Constraint, Generate, JsonSchema
from gramway_gateway.constraints import ResponseFormat, formatted
from gramway_gateway.context import Gateway
from gramway_gateway.generation import Count, Generating, Verbosity
from gramway_gateway.refusals import invalid, refuse_unless_harmless
from gramway_gateway.responses import conversation, items, stored
from gramway_gateway.responses.items import Context, InputItem, Inputs
from gramway_gateway.tools import Member, ToolChoice

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("conversation", "prompt"), ()),
    "context_management": ([],),
    "truncation": ("disabled",),
    "n": (1,),
}


class Text(Struct, forbid_unknown_fields=True):
    format: ResponseFormat | None = None
    verbosity: Verbosity | None = None  # It has no effect.


class ResponsesRequest(Generating, kw_only=True):
    input: str | list[InputItem] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    text: Text | None = None
    max_output_tokens: Count | None = None
    include: list[str] | None = None
    store: bool | None = None
    background: bool | None = None
    metadata: Annotated[dict[str, str], Meta(max_length=256)] | None = None
    # Not supported. They are refused unless set to a value that changes nothing.
    conversation: Any = None
    prompt: Any = None
    context_management: Any = None
    truncation: Literal["auto", "disabled"] | None = None
    n: int | None = None
    # Accepted, since they can't change the answer.
    max_tool_calls: Any = None  # It counts built-in tools only.
    stream_options: Any = None
    client_metadata: Any = None

    @property
    def turns_field(self) -> str:
        return "input"

    @property
    def stores(self) -> bool:
        return self.store is not False

    @property
    def seals(self) -> bool:
        return not self.stores or "reasoning.encrypted_content" in (self.include or ())

    def without_effect(self) -> list[str]:
        asks = self.text and self.text.verbosity not in (None, "medium")
        return [*super().without_effect(), *(["text.verbosity"] if asks else [])]

    async def context(self, gateway: Gateway, earlier: stored.Earlier) -> Context:
        """Every item that the model is to see, those of earlier responses first."""
        before = enumerate([*earlier.input, *earlier.output])
        context = {f"previous_response_id.items[{i}]": item for i, item in before}
        given, inputs = self.input, Inputs(gateway)
        if isinstance(given, str):
            given = [InputItem(role="user", content=given)]
        ids = {item["id"] for item in context.values()}
        for index, each in enumerate(given or ()):
            place = f"input[{index}]"
            context[place] = item = await inputs.read(each, place)
            if item["id"] in ids:  # Ids must be unique, since pagination uses them.
                context[place] = item | {"id": items.new_id(item["type"])}
            ids.add(item["id"])
        if not context and not self.instructions:
            raise invalid("input", "is missing")
        return context

    def job(self, gateway: Gateway, context: Context) -> Generate:
        refuse_unless_harmless(self, _UNSUPPORTED)
        if self.background and not self.stores:
            raise invalid("background", "needs store: true")
        logprobs = bool(self.top_logprobs) or "message.output_text.logprobs" in (self.include or ())
        turns = conversation.turns(self.instructions, context)
        return self.generate(gateway.settings.rules, turns, "max_output_tokens", logprobs=logprobs)

    def echo(self, job: Generate) -> dict[str, Any]:
        return {
            "instructions": self.instructions,
            "previous_response_id": self.previous_response_id,
            "text": {"format": self._format(job.constraint)},
            "tools": [_flat(tool) for tool in self.tools or ()],
            "tool_choice": self._tool_choice(),
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "reasoning": {"effort": self.effort, "summary": None},
            "max_output_tokens": job.max_tokens,
            "temperature": job.sampling.temperature,
            "top_p": job.sampling.top_p,
            "top_logprobs": self.top_logprobs or 0,
            "truncation": "disabled",
            "store": self.stores,
            "background": bool(self.background),
            "metadata": self.metadata or {},
        }

    def _spelled(self) -> Iterator[tuple[str, Constraint | None]]:
        if self.text and self.text.format:
            yield "text.format", formatted("text.format", self.text.format)
        yield from super()._spelled()

    def _format(self, constraint: Constraint | None) -> dict[str, Any]:
        format = self.text.format if self.text else None
        if not format or format.type != "json_schema" or not isinstance(constraint, JsonSchema):
            return {"type": format.type if format else "text"}
        schema = constraint.source if constraint.source.lstrip().startswith(b"{") else b"{}"
        return {
            "type": "json_schema",
            "name": format.name or "response",
            "schema": _one_line(schema),
            "strict": constraint.strict,
        }

    def _tool_choice(self) -> object:
        choice = self.tool_choice
        if not isinstance(choice, ToolChoice):
            return choice or "auto"
        if choice.type != "allowed_tools":
            return _flat(choice)
        allowed = choice.allowed_tools or choice
        tools = [_flat(tool) for tool in allowed.tools or ()]
        return {"type": choice.type, "mode": allowed.mode, "tools": tools}


def _flat(tool: Member) -> dict[str, Any]:
    flat = tool.flat()
    echo: dict[str, Any] = {"type": flat.type, "name": flat.name or ""}
    if tool.type == "namespace":
        members = [_flat(member) for member in getattr(tool, "tools", None) or ()]
        return echo | {"description": flat.description or "", "tools": members}
    optional = {
        "description": flat.description,
        "parameters": _one_line(bytes(flat.parameters)) if flat.parameters else None,
        "strict": flat.strict,
        "format": flat.format and flat.format.flat(),
    }
    return echo | {name: value for name, value in optional.items() if value is not None}


def _one_line(json: bytes) -> msgspec.Raw:
    """A caller's JSON on one line, as a server-sent event needs, with its numbers unchanged."""
    return msgspec.Raw(msgspec.json.format(json, indent=-1))
