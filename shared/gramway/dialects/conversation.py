"""Put a conversation and its tools into the form that a model's chat template expects."""

import json
from copy import deepcopy
from itertools import groupby
from typing import Any

from gramway.dialects import known
from gramway.dialects.dialect import CallSyntax, History, Message
from gramway.dialects.writing import write_calls

Function = dict[str, Any]  # A tool's name, description and parameters.

TOOLS_PROMPT = "You can call these tools:\n{tools}"
GENERIC_PROMPT = """

If you need one, reply with nothing but:
<tool_call>
{"name": ..., "arguments": {...}}
</tool_call>
Otherwise, answer directly."""


def variables(
    messages: list[Message], functions: list[Function], history: History, syntax: CallSyntax
) -> dict[str, Any]:
    """The variables to render the template with.

    `messages` are in OpenAI's form, except that a call's arguments are an object.
    """
    if functions and not history.shows_tools:
        prompt = TOOLS_PROMPT.format(tools="\n".join(map(_dump, functions)))
        prompt += GENERIC_PROMPT * (syntax == known.GENERIC)
        first, *others = messages
        messages = [first | {"content": f"{prompt}\n\n{first['content']}"}, *others]
    messages = _in_call_order(messages)
    if not history.writes_calls:
        messages = [_with_calls_as_text(message, syntax) for message in messages]
    for repair in history.repairs:
        messages = repair(messages)
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    ids = {
        id: history.call_id.format(index=index, name=call["function"]["name"])
        for index, (id, call) in enumerate({call["id"]: call for call in calls}.items())
    }
    given = {"messages": [_shaped(message, history, ids) for message in messages]}
    if functions and history.shows_tools:
        return given | {"tools": [{"type": "function", "function": each} for each in functions]}
    return given | deepcopy(dict(history.no_tools))


def _in_call_order(messages: list[Message]) -> list[Message]:
    """Sort tool results into their calls' order. Many templates show no ids to match them by."""
    ordered: list[Message] = []
    places: dict[str, int] = {}
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        run = list(group)
        if are_results:
            run.sort(key=lambda result: places.get(result.get("tool_call_id", ""), 0))
        else:
            calls = (call for message in run for call in message.get("tool_calls", ()))
            places = {call["id"]: place for place, call in enumerate(calls)}
        ordered += run
    return ordered


def _with_calls_as_text(message: Message, syntax: CallSyntax) -> Message:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if not functions:
        return message
    calls = write_calls(syntax, [(each["name"], each["arguments"]) for each in functions])
    rest = {field: value for field, value in message.items() if field != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, (message["content"], calls)))}


def _shaped(message: Message, history: History, ids: dict[str, str]) -> Message:
    """A message in the template's form. It is a copy, since a template may modify it."""
    shaped, text = dict(message), message["content"]
    thinking = shaped.pop("reasoning_content", "")
    blocks = [{"type": "text", "text": text}]
    if history.blocks:
        shaped["content"] = blocks
    if "tool_call_id" in message:
        shaped["tool_call_id"] = ids.get(message["tool_call_id"], message["tool_call_id"])
    if "tool_calls" in message:
        shaped["tool_calls"] = [_call(call, history, ids) for call in message["tool_calls"]]
        shaped["content"] = shaped["content"] if text else history.no_content
    if thinking and history.thinking == "content":
        shaped["content"] = [{"type": "thinking", "thinking": thinking}, *blocks * bool(text)]
    elif thinking or (history.needs_thinking and message["role"] == "assistant"):
        shaped[history.thinking] = thinking
    return shaped


def _call(call: Message, history: History, ids: dict[str, str]) -> Message:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    function = {"name": name, "arguments": _dump(arguments) if history.encoded else arguments}
    return {"id": ids[call["id"]], "type": "function", "function": function}


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
