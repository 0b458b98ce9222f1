"""Turn the `input` of a decision in OpenAI's shape into the state that the model sees.

Its items look like those of Responses, but a part may hold JSON, and they don't become chat turns.
"""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from gramway.errors import Code, GramwayError
from gramway_gateway.decisions.attached import Attached
from gramway_gateway.decisions.questions import Content, as_text, is_blank
from gramway_gateway.enums import unsupported_type
from gramway_gateway.parts import IMAGE_TYPES
from gramway_gateway.parts import Part as MessagePart
from gramway_gateway.refusals import invalid


class Part(MessagePart, kw_only=True):
    data: dict[str, Any] | list[Any] | None = None

    def content(self, field: str) -> Content:
        known: dict[str, Content] = {
            "input_text": self.text,
            "output_text": self.text,
            "refusal": self.refusal,
            "input_json": self.data,
        }
        if self.type not in known:
            raise unsupported_type(field, self.type, (*known, "input_image", "input_file"))
        if known[self.type] is None:
            raise invalid(field, "has no content")
        return known[self.type]


Parts = str | list[Part]


def detached(given: Parts, field: str, attached: Attached) -> Parts:
    """The parts with a label in place of each image and PDF."""
    if isinstance(given, str):
        return given
    kept = []
    for index, part in enumerate(given):
        if not part.attaches:
            kept.append(part)
            continue
        noun = "image" if part.type in IMAGE_TYPES else "file"
        label = attached.add(part.attached(f"{field}[{index}]"), noun)
        kept.append(Part(type="input_text", text=label))
    return kept


def joined(parts: Parts, field: str) -> Content:
    """A lone part as it is, and several as lines of text."""
    if isinstance(parts, str):
        return parts
    contents = [part.content(f"{field}[{index}]") for index, part in enumerate(parts)]
    if len(contents) == 1:
        return contents[0]
    return "\n".join(map(as_text, contents))


# The fields that each type of item must have, which are also those that the model sees.
_ITEMS = {
    "message": ("role", "content"),
    "function_call": ("type", "call_id", "name", "arguments"),
    "custom_tool_call": ("type", "call_id", "name", "input"),
    "function_call_output": ("type", "call_id", "output"),
    "custom_tool_call_output": ("type", "call_id", "output"),
}


class Item(Struct):
    type: str = "message"
    role: Literal["user", "developer", "system", "assistant"] | None = None
    content: Parts | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: Parts | None = None

    def detached(self, field: str, attached: Attached) -> "Item":
        name = "content" if self.type == "message" else "output"
        if (given := getattr(self, name)) is None:
            return self
        return replace(self, **{name: detached(given, f"{field}.{name}", attached)})

    def shown(self, field: str) -> dict[str, Content]:
        if self.type not in _ITEMS:
            raise unsupported_type(field, self.type, _ITEMS)
        values = {name: getattr(self, name) for name in _ITEMS[self.type]}
        for name, value in values.items():
            if value is None:
                message = f"{field} needs {name}."
                raise GramwayError(Code.INVALID_REQUEST, message, f"{field}.{name}")
        return {name: joined(value, f"{field}.{name}") for name, value in values.items()}


def state_of(input: str | list[Item]) -> Content:
    """The state: the content of a lone user message, or else the conversation as a JSON list."""
    if isinstance(input, str):
        return input
    items = [item.shown(f"input[{index}]") for index, item in enumerate(input)]
    if all("content" in item and is_blank(item["content"]) for item in items):
        return None
    alone = len(items) == 1 and items[0].get("role") == "user"
    return items[0]["content"] if alone else items
