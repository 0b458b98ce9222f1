"""Turn a job's turns and tools into the messages and functions that chat templates take."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gramway.dialects.conversation import Function
from gramway.dialects.dialect import Message
from gramway.engine.prompt.disguise import Cut
from gramway.engine.prompt.references import inlined
from gramway.protocol import ANY_TEXT, CUSTOM_PARAMETER, Call, JsonSchema, Lark, Regex, Tool, Turn

_decode = msgspec.json.Decoder(float_hook=float).decode  # Without the hook, 1e400 is an error.


def messages(turns: Sequence[Turn], *, plain: bool, continues: bool = False) -> list[Message]:
    """The messages for a template. Each `content` is a tuple of parts, which `Disguise` joins.

    `plain` leaves out the assistant's empty replies, which some templates refuse.
    """
    said = [_message(turn) for turn in turns]
    if continues:
        said[-1]["content"] += (Cut(),)
    kept = [m for m in said if m["role"] != "assistant" or any(m["content"]) or "tool_calls" in m]
    return kept if plain and kept else said


def functions(tools: Sequence[Tool], *, plain: bool, inline: bool) -> list[Function]:
    """The tools for a template.

    `plain` gives each parameter the keywords that the strictest templates expect. `inline` replaces
    each `$ref` with the schema that it refers to.
    """
    made = (_function(tool, inline=inline) for tool in tools)
    return [_plain(each) if plain else each for each in made]


def _message(turn: Turn) -> Message:
    optional = {
        "name": turn.name,
        "reasoning_content": turn.thinking,
        "tool_calls": [{"id": call.id, "function": _called(call)} for call in turn.calls],
    }
    message: Message = {"role": turn.role, "content": turn.parts}
    if turn.answers is not None:
        message["tool_call_id"] = turn.answers
    return message | {name: value for name, value in optional.items() if value}


def _called(call: Call) -> dict[str, Any]:
    """Templates need the arguments as an object, so cut-off JSON and the like are wrapped."""
    arguments = _load(call.arguments.strip() or b"{}")
    if not isinstance(arguments, dict):
        arguments = {"arguments": call.arguments.decode()}
    return {"name": call.name, "arguments": arguments}


def _function(tool: Tool, *, inline: bool) -> dict[str, Any]:
    parameters: Any
    if isinstance(tool.input, JsonSchema):
        # If the schema can't be read, carry on. The compiler will loosen it or report the fault.
        parameters = _dict(_load(tool.input.source))
        if inline and b'"$ref"' in tool.input.source:
            parameters = inlined(parameters)
        parameters = {"type": "object", "properties": {}} | parameters
    else:
        text = {"type": "string", "description": _format(tool.input)}
        parameters = {
            "type": "object",
            "properties": {CUSTOM_PARAMETER: text},
            "required": [CUSTOM_PARAMETER],
        }
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def _format(input: Regex | Lark) -> str:
    if isinstance(input, Lark):
        return f"Text in this Lark grammar:\n{input.source}"
    return "Free text." if input == ANY_TEXT else f"Text that matches this regex: {input.pattern}"


def _plain(function: dict[str, Any]) -> dict[str, Any]:
    """Each parameter gets a description, and a list of types becomes `anyOf`."""
    for schema in _dict(function["parameters"]["properties"]).values():
        _dict(schema).setdefault("description", "")
        if isinstance(_dict(schema).get("type"), list):
            schema.setdefault("anyOf", [{"type": each} for each in schema.pop("type")])
    return function


def _dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _load(source: bytes) -> Any:
    try:
        return _decode(source)
    except (msgspec.DecodeError, RecursionError):
        return None
