"""Convert a request's input items to the form that the API returns, and that is stored."""

import re
from typing import Any, Literal
from uuid import uuid4

import msgspec
from msgspec import Struct

from gramway.errors import Code, GramwayError
from gramway_gateway.context import Gateway
from gramway_gateway.enums import unsupported_type
from gramway_gateway.media.attachment import Attachment, FileId
from gramway_gateway.media.sources import is_web_url
from gramway_gateway.parts import IMAGE_TYPES, Part, Source, read_parts
from gramway_gateway.refusals import invalid
from gramway_gateway.responses import stored
from gramway_gateway.responses.replay import Replay

Item = dict[str, Any]
Context = dict[str, Item]  # The items in order, each keyed by its place, such as "input[0]".

PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
INPUT_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}

_RESPONSE = re.compile(r"[a-z]+_([0-9a-f]{32})_")  # An output item's id contains its response's id.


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
                parts = _parts(given.content, f"{place}.content", kind)
                fields = needed("role", "content") | {"content": parts}
            case "reasoning":
                fields = {"summary": [], "content": await self._thinking(given, place)}
            case "function_call" | "custom_tool_call":
                fields = needed("call_id", "name", INPUT_FIELDS[type])
                fields |= {"namespace": given.namespace} if given.namespace else {}
            case "function_call_output" | "custom_tool_call_output":
                fields = needed("output") | {"output": _output(given.output, f"{place}.output")}
                if given.call_id is not None or type == "custom_tool_call_output":
                    fields |= needed("call_id")
                else:  # With no call_id, the tool's name says which call it answers.
                    fields |= {"name": given.name} if given.name else {}
                    fields |= {"namespace": given.namespace} if given.namespace else {}
            case _:
                raise unsupported_type(place, type, (*PREFIXES, "item_reference"))
        id = given.id or new_id(type)
        return {"id": id, "type": type, "status": "completed", **fields}

    async def _thinking(self, given: InputItem, place: str) -> list[Item]:
        if given.encrypted_content:
            text = await self._replay.open(given.encrypted_content, f"{place}.encrypted_content")
            return [part("reasoning_text", text)]
        if given.content:
            return _parts(given.content, f"{place}.content", "reasoning_text")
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


def _parts(content: str | list[Part] | None, place: str, text_type: str) -> list[Item]:
    given = [Part(type="text", text=content)] if isinstance(content, str) else content or []
    found = read_parts(given, place, may_attach=text_type == "input_text")
    return [
        part(text_type, each) if isinstance(each, str) else _attached(written, each)
        for written, each in zip(given, found, strict=True)
    ]


def _output(output: str | list[Part] | None, place: str) -> str | list[Item]:
    parts = _parts(output, place, "input_text")
    only_text = all("text" in each for each in parts)
    return "\n".join(each["text"] for each in parts) if only_text else parts


def _attached(written: Part, attachment: Attachment) -> Item:
    source, nested = attachment.source, written.file or written.image_url
    details = nested if isinstance(nested, Source) else written
    detail = details.detail or written.detail or "auto"
    if written.type in IMAGE_TYPES:
        stored_part, field = {"type": "input_image", "detail": detail}, "image_url"
    else:
        stored_part = {"type": "input_file", "detail": "high" if detail == "original" else detail}
        stored_part |= {"filename": details.filename} if details.filename else {}
        field = "file_url" if isinstance(source, str) and is_web_url(source) else "file_data"
    if isinstance(source, FileId):
        return stored_part | {"file_id": source.id}
    return {**stored_part, field: source}
