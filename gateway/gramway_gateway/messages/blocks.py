"""Anthropic's content blocks, and the text and attachments that each shows the model."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from gramway_gateway import enums
from gramway_gateway.media.attachment import Attachment, FileId
from gramway_gateway.refusals import invalid, unsupported

Part = str | Attachment

SHOWN = "text", "image", "document", "search_result"
# By the type of a source, the field that holds it.
_SOURCE_FIELDS = {"base64": "data", "text": "data", "url": "url", "file": "file_id"}


class Source(Struct):
    type: Literal["base64", "url", "file", "text", "content"]
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    content: Raw = field(default_factory=Raw)

    def parts(self, place: str) -> Iterator[Part]:
        if self.type == "content":
            yield from _nested_parts(self.content, f"{place}.content", ("text", "image"))
            return
        value = required(self, _SOURCE_FIELDS[self.type], place)
        if self.type == "text":
            yield value
        else:
            yield Attachment(FileId(value) if self.type == "file" else value, place)


class Block(Struct):
    """A content block of any type. One struct for all lets an unknown type get a clear error."""

    type: str
    text: str | None = None
    # Of an image, a document or a search result.
    source: Source | str | None = None
    title: str | None = None
    context: str | None = None
    citations: Any = None
    transformations: dict[str, Any] | None = None
    # Of thinking.
    thinking: str | None = None
    signature: str | None = None
    # Of a tool call.
    id: str | None = None
    name: str | None = None
    input: Raw = field(default_factory=Raw)
    # Of a tool's result.
    tool_use_id: str | None = None
    tool_name: str | None = None
    content: Raw = field(default_factory=Raw)  # Its form depends on the block's type.
    is_error: bool | None = None
    status: Literal["running", "completed", "failed"] | None = None

    def parts(self, place: str) -> Iterator[Part]:
        if self.type == "text":
            yield required(self, "text", place)
        elif self.type == "tool_reference":
            yield required(self, "tool_name", place)
        elif self.type == "tool_result":
            yield from self._result(place)
        else:
            yield from self._material(place)

    def _result(self, place: str) -> Iterator[Part]:
        if self.status == "running":
            raise unsupported(f"{place}.status", "A call that is still running")
        if self.is_error or self.status == "failed":
            yield "Error:"  # No chat template has a field for it.
        yield from _nested_parts(self.content, f"{place}.content", (*SHOWN, "tool_reference"))

    def _material(self, place: str) -> Iterator[Part]:
        """An image, a document or a search result, after whatever describes it."""
        if isinstance(self.citations, dict) and self.citations.get("enabled"):
            raise unsupported(f"{place}.citations", "Citing")
        if (self.transformations or {}).get("oversized_image") == "error":
            raise unsupported(f"{place}.transformations", "Refusing to scale an image")
        yield from filter(None, (self.title, self.context))
        if self.type == "search_result" and isinstance(self.source, str):
            yield self.source
            yield from _nested_parts(self.content, f"{place}.content", ("text",))
        elif isinstance(self.source, Source):
            if self.type != "document":
                enums.require(f"{place}.source.type", self.source.type, ("base64", "url", "file"))
            yield from self.source.parts(f"{place}.source")
        else:
            raise invalid(f"{place}.source", 'must be an object, such as {"type": "base64", ...}')


_CONTENT = msgspec.json.Decoder(str | list[Block] | None, strict=False)


def placed(
    content: str | list[Block] | None, place: str, types: Collection[str]
) -> Iterator[tuple[str, Block]]:
    """Yield (place, block) for each block, refusing any whose type isn't in `types`."""
    if isinstance(content, str):
        yield place, Block("text", content)
        return
    for index, block in enumerate(content or ()):
        own = f"{place}[{index}]"
        if block.type not in types:
            raise enums.unsupported_type(own, block.type, types)
        yield own, block


def required(holder: Block | Source, name: str, place: str) -> str:
    value: str | None = getattr(holder, name)
    if value is None:
        raise invalid(f"{place}.{name}", "is missing")
    return value


def _nested_parts(raw: Raw, place: str, types: Collection[str]) -> Iterator[Part]:
    try:
        content = _CONTENT.decode(raw or b"null")
    except (msgspec.DecodeError, RecursionError) as error:
        if refusal := enums.explained(error, bytes(raw), list[Block], place):
            raise refusal from None
        raise invalid(place, f"must be a string or a list of blocks. {str(error)[:200]}") from None
    for own, block in placed(content, place, types):
        yield from block.parts(own)
