"""Turn items into a job's turns, and into what is stored for later responses."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal

import msgspec

from gramway.malformed import whole_characters
from gramway.protocol import CUSTOM_PARAMETER, Call, Image, Turn
from gramway_gateway.media.attachment import Attachment, with_parts
from gramway_gateway.media.sources import is_web_url
from gramway_gateway.parts import Part
from gramway_gateway.responses.items import INPUT_FIELDS, Context, Item, part
from gramway_gateway.tools import full_name

Placed = tuple[str, Item]


def turns(instructions: str | None, context: Context) -> Iterator[Turn]:
    """The job's turns. Adjacent assistant items make one turn, and so do adjacent system items."""
    if instructions:
        first = {"type": "message", "role": "system", "content": [part("", instructions)]}
        context = {"instructions": first} | context
    calls: tuple[Call, ...] = ()
    for role, run in groupby(context.items(), _role):
        alike = list(run)
        if role == "tool":
            yield from _results(alike, calls)
            calls = ()
        elif role == "user":
            yield from (with_parts(Turn(role, ""), _content(*each)) for each in alike)
        else:
            calls = tuple(_call(item) for _, item in alike if item["type"] in INPUT_FIELDS)
            thinking = "\n".join(map(str, _paragraphs(alike, "reasoning")))  # It has only text.
            yield with_parts(Turn(role, "", None, thinking, calls), _paragraphs(alike, "message"))


def to_store(context: Context, found: Mapping[Attachment, Sequence[str | Image]]) -> list[Item]:
    """The items to store. A picture in a data URL is replaced by its shrunken copy, if smaller.

    Full-size photographs would fill the store, and be read again for every later response.
    """

    def smaller(place: str, given: Item) -> Item:
        if (url := given.get("image_url")) and not is_web_url(url):
            match found[_attachment(place, given)]:
                case [Image(data, place=origin)] if origin == place and len(data) < len(url) * 0.7:
                    return given | {"image_url": _data_url(data)}
        return given

    items = []
    for place, item in context.items():
        if isinstance(parts := item.get(field := _field(item)), list):
            item = item | {
                field: [smaller(f"{place}.{field}[{i}]", p) for i, p in enumerate(parts)]
            }
        items.append(item)
    return items


def _results(outputs: list[Placed], calls: Sequence[Call]) -> Iterator[Turn]:
    """Turn tool outputs into turns.

    An output with no `call_id` is matched to the first unanswered call of its tool, if there is
    one.
    """
    answered = {item.get("call_id") for _, item in outputs}
    waiting = [call for call in calls if call.id not in answered]
    by_name: dict[str, list[Call]] = {"": waiting[::-1]}
    for call in reversed(waiting):
        by_name.setdefault(call.name, []).append(call)
    for place, item in outputs:
        name, call_id = full_name(item.get("name"), item.get("namespace")), item.get("call_id")
        while call_id is None and by_name.get(name):
            if (call := by_name[name].pop()).id not in answered:
                answered.add(call_id := call.id)
        yield with_parts(Turn("tool", "", name or None, answers=call_id), _content(place, item))


def _role(placed: Placed) -> Literal["system", "user", "assistant", "tool"]:
    _, item = placed
    role = item.get("role", "tool" if "output" in item else "assistant")
    return "system" if role == "developer" else role


def _field(item: Item) -> str:
    return "output" if "output" in item else "content"


def _content(place: str, item: Item) -> list[str | Attachment]:
    if isinstance(content := item[field := _field(item)], str):
        return [content]
    return [
        each["text"] if "text" in each else _attachment(f"{place}.{field}[{index}]", each)
        for index, each in enumerate(content)
    ]


def _paragraphs(items: list[Placed], type: str) -> list[str | Attachment]:
    """The parts of the items of this type, with an empty line between one item and the next."""
    contents = (_content(place, item) or [""] for place, item in items if item["type"] == type)
    return [each for content in contents for each in ("", *content)][1:]


def _attachment(place: str, stored: Item) -> Attachment:
    return msgspec.convert(stored, Part).attached(place)


def _data_url(picture: bytes) -> str:
    kind = {b"\x89": "png", b"\xff": "jpeg", b"R": "webp"}[picture[:1]]
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def _call(item: Item) -> Call:
    name = full_name(item["name"], item.get("namespace"))
    if item["type"] == "function_call":
        return Call(item["call_id"], name, whole_characters(item["arguments"].encode()))
    return Call(item["call_id"], name, msgspec.json.encode({CUSTOM_PARAMETER: item["input"]}))
