"""A Chat Completions request, and the job that it asks for."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from gramway.errors import Code, GramwayError
from gramway.malformed import whole_characters
from gramway.protocol import CUSTOM_PARAMETER, Call, Generate, Turn
from gramway_gateway.generation import Count, Generating
from gramway_gateway.media.attachment import with_parts
from gramway_gateway.parts import Part, read_parts
from gramway_gateway.refusals import invalid, refuse_unless_harmless, unsupported
from gramway_gateway.settings import Rules

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "functions": ([],),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    **dict.fromkeys(("audio", "web_search_options"), ()),
}


class Function(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class Custom(Struct):
    name: str
    input: str


class ToolCall(Struct):
    id: str
    function: Function | None = None
    custom: Custom | None = None

    def call(self, place: str) -> Call:
        if self.custom:
            arguments = msgspec.json.encode({CUSTOM_PARAMETER: self.custom.input})
            return Call(self.id, self.custom.name, arguments)
        if not self.function:
            raise invalid(place, "needs a function")
        given = self.function.arguments or {}
        arguments = given.encode() if isinstance(given, str) else msgspec.json.encode(given)
        return Call(self.id, self.function.name, whole_characters(arguments))


class Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: Any = None
    audio: Any = None

    def turn(self, place: str) -> Turn:
        if self.role == "function":
            raise unsupported(f"{place}.role", "The role function")
        for name in ("function_call", "audio"):
            if getattr(self, name):
                raise unsupported(f"{place}.{name}", name)
        is_assistant = self.role == "assistant"
        parts = read_parts(self.content, f"{place}.content", may_attach=not is_assistant)
        if self.role == "assistant":
            numbered = enumerate(self.tool_calls or ())
            calls = tuple(each.call(f"{place}.tool_calls[{index}]") for index, each in numbered)
            thinking = self.reasoning_content or ""
            return with_parts(Turn("assistant", "", self.name, thinking, calls), parts)
        if self.tool_calls:
            raise invalid(f"{place}.tool_calls", "belongs in an assistant's message")
        if self.content is None:
            raise invalid(f"{place}.content", "is missing")
        if self.role != "tool":
            turn = Turn("system" if self.role == "developer" else self.role, "", self.name)
            return with_parts(turn, parts)
        if self.tool_call_id is None:
            raise invalid(f"{place}.tool_call_id", "is missing")
        return with_parts(Turn("tool", "", answers=self.tool_call_id), parts)


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Generating, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    stream_options: StreamOptions | None = None
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    n: Annotated[int, Meta(ge=1)] | None = None
    logprobs: bool | None = None
    continue_final_message: bool | None = None
    # vLLM's clients send false beside `continue_final_message`.
    add_generation_prompt: bool | None = None
    # Not supported. They are refused unless set to a value that changes nothing.
    functions: Any = None
    function_call: Any = None
    modalities: Any = None
    audio: Any = None
    web_search_options: Any = None
    # Accepted, since they can't change the answer.
    metadata: Any = None
    store: Any = None
    prediction: Any = None

    def job(self, rules: Rules) -> Generate:
        refuse_unless_harmless(self, _UNSUPPORTED)
        if (self.n or 1) > (most := rules.limits.max_n):
            raise GramwayError(Code.LIMIT_EXCEEDED, f"n may be at most {most} (--max-n).", "n")
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "needs logprobs: true")
        if self.stream and any(tool.type == "custom" for _, tool in self.members()):
            message = "This API can't stream a custom tool. Don't stream, or use /v1/responses."
            raise GramwayError(Code.UNSUPPORTED_FIELD, message, "tools")
        turns = (message.turn(f"messages[{i}]") for i, message in enumerate(self.messages))
        limit = "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"
        job = self.generate(rules, turns, limit, logprobs=bool(self.logprobs))
        return replace(job, n=self.n or 1, continues=self._continues())

    def _continues(self) -> bool:
        field, last = "continue_final_message", self.messages[-1]
        if not self.continue_final_message:
            if self.add_generation_prompt is False:
                raise unsupported("add_generation_prompt", f"False without {field}")
            return False
        if self.add_generation_prompt:
            raise invalid("add_generation_prompt", f"can't be true with {field}")
        if last.role != "assistant":
            raise invalid(field, f"needs the last message's role to be assistant, not {last.role}")
        if last.tool_calls:
            raise invalid(field, "can't continue a message that has tool_calls")
        return True
