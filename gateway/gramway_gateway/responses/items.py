"""Items: read from a request into the shapes that the API returns, and from those into turns."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, Literal
from uuid import uuid4

import msgspec
from msgspec import Struct

from gramway.errors import Code, GramwayError
from gramway.protocol import CUSTOM_PARAMETER, Call, Turn
from gramway_gateway.context import Gateway
from gramway_gateway.generation import Part, texts
from gramway_gateway.refusals import invalid, unsupported
from gramway_gateway.responses import stored
from gramway_gateway.responses.replay import Replay
from gramway_gateway.tools import full_name

Item = dict[str, Any]

PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
INPUT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}

_RESPONSE = re.compile(r"[a-z]+_([0-9a-f]{32})_")  # An output item's id holds its response's.


class InputItem(Struct):
    type: str | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: str | list[Part] | None = None
    encrypted_content: str | None = None


def part(type: str, text: str) -> Item:
    notes: Item = {"annotations": [], "logprobs": []} if type == "output_text" else {}
    return {"type": type, "text": text, **notes}


def new_id(type: str) -> str:
    return f"{PREFIXES[type]}_{uuid4().hex}"


class Inputs:
    """Reads one request's items."""

    def __init__(self, gateway: Gateway) -> None:
        self._store, self._replay = gateway.store, Replay(gateway)
        self._outputs: dict[str, dict[str, Item]] = {}
        self._room = gateway.settings.limits.max_body_bytes

    async def read(self, given: InputItem, place: str) -> Item:
        type = given.type or ("item_reference" if given.id and not given.role else "message")

        def needed(*names: str) -> Item:
            if missing := [name for name in names if getattr(given, name) is None]:
                raise invalid(f"{place}.{missing[0]}", "is missing")
            return {name: getattr(given, name) for name in names}

        match type:
            case "item_reference":
                if item := await self._referenced(needed("id")["id"]):
                    return item
                message = f"{place} refers to an item of no stored response."
                raise GramwayError(Code.RESPONSE_NOT_FOUND, message, f"{place}.id")
            case "message":
                kind = "output_text" if given.role == "assistant" else "input_text"
                parts = [part(kind, text) for text in texts(given.content, f"{place}.content")]
                fields = needed("role", "content") | {"content": parts}
            case "reasoning":
                fields = {"summary": [], "content": await self._thinking(given, place)}
            case "function_call" | "custom_tool_call":
                fields = needed("call_id", "name", INPUT_FIELDS[type])
                fields |= {"namespace": given.namespace} if given.namespace else {}
            case "function_call_output" | "custom_tool_call_output":
                output = "\n".join(texts(given.output, f"{place}.output"))
                fields = needed("call_id", "output") | {"output": output}
            case _:
                raise unsupported(place, f"An item of type {type[:64]!r}")
        id = given.id or new_id(type)
        return {"id": id, "type": type, "status": "completed", **fields}

    async def _thinking(self, given: InputItem, place: str) -> list[Item]:
        if given.encrypted_content:
            text = await self._replay.open(given.encrypted_content, f"{place}.encrypted_content")
            return [part("reasoning_text", text)]
        if given.content:
            return [part("reasoning_text", t) for t in texts(given.content, f"{place}.content")]
        earlier = await self._referenced(given.id or "")
        return earlier["content"] if earlier and earlier["type"] == "reasoning" else []

    async def _referenced(self, id: str) -> Item | None:
        if not (owner := _RESPONSE.match(id)):
            return None
        if owner[1] not in self._outputs:
            try:
                output = (await stored.outcome(self._store, f"resp_{owner[1]}")).output
            except GramwayError as error:
                if error.code != Code.RESPONSE_NOT_FOUND:
                    raise
                output = []
            self._outputs[owner[1]] = {item["id"]: item for item in output}
        item = self._outputs[owner[1]].get(id)
        self._room -= len(msgspec.json.encode(item))
        if self._room < 0:
            message = "The items that the input refers to are over --max-body-bytes together."
            raise GramwayError(Code.LIMIT_EXCEEDED, message, "input")
        return item


def turns(instructions: str | None, items: Iterable[Item]) -> Iterator[Turn]:
    """Adjacent items of the assistant make one turn, and so do those of the system."""
    if instructions:
        items = [{"type": "message", "role": "system", "content": [part("", instructions)]}, *items]
    for role, run in groupby(items, _role):
        alike = list(run)
        if role == "tool":
            yield from (Turn(role, item["output"], answers=item["call_id"]) for item in alike)
        elif role == "user":
            yield from (Turn(role, _text([item], "message")) for item in alike)
        else:
            calls = tuple(_call(item) for item in alike if item["type"] in INPUT_FIELDS)
            yield Turn(role, _text(alike, "message"), None, _text(alike, "reasoning"), calls)


def _role(item: Item) -> Literal["system", "user", "assistant", "tool"]:
    role = item.get("role", "tool" if "output" in item else "assistant")
    return "system" if role == "developer" else role


def _text(items: list[Item], type: str) -> str:
    contents = (item["content"] for item in items if item["type"] == type)
    return "\n\n".join("\n".join(each["text"] for each in content) for content in contents)


def _call(item: Item) -> Call:
    name = full_name(item["name"], item.get("namespace"))
    if item["type"] == "function_call":
        return Call(item["call_id"], name, item["arguments"].encode())
    return Call(item["call_id"], name, msgspec.json.encode({CUSTOM_PARAMETER: item["input"]}))
