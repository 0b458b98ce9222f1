"""The parts of a message's content, in Chat's nested form or in the flat form of Responses."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gramway_gateway.enums import unsupported_type
from gramway_gateway.media.attachment import Attachment, FileId
from gramway_gateway.refusals import invalid, unsupported

TEXT_TYPES = ("text", "input_text", "output_text", "refusal", "reasoning_text")
IMAGE_TYPES = ("image_url", "input_image")
FILE_TYPES = ("file", "input_file")

Detail = Literal["auto", "low", "high", "original"]


class Source(Struct, kw_only=True):
    """Where an image or a PDF is. Only one of the first four may be given."""

    url: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    file_id: str | None = None
    filename: str | None = None
    detail: Detail | None = None

    def attachment(self, place: str, wanted: str = "url", *more: str | None) -> Attachment:
        """Require exactly one source, among this object's fields and `more`.

        `wanted` names the allowed fields, for the error message.
        """
        texts = (self.url, self.file_data, self.file_url, *more)
        given: list[str | FileId] = [text for text in texts if text]
        given += [FileId(self.file_id)] if self.file_id else []
        if len(given) != 1:
            raise invalid(place, f"needs {'only ' * bool(given)}{wanted}")
        return Attachment(given[0], place, self.detail == "low")


class Part(Source, kw_only=True):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | Source | None = None
    file: Source | None = None

    @property
    def attaches(self) -> bool:
        return self.type in IMAGE_TYPES or self.type in FILE_TYPES

    def attached(self, place: str) -> Attachment:
        wanted = {
            "image_url": "image_url.url",
            "input_image": "one of image_url and file_id",
            "file": "one of file.file_data and file.file_id",
            "input_file": "one of file_data, file_id and file_url",
        }[self.type]
        nested = self.file or self.image_url
        if not isinstance(nested, Source):
            return self.attachment(place, wanted, nested)
        return replace(nested, detail=nested.detail or self.detail).attachment(place, wanted)

    def read(self, place: str, *, may_attach: bool) -> str | Attachment:
        if self.attaches and may_attach:
            return self.attached(place)
        if self.attaches:
            raise unsupported(place, "An image or a file in the assistant's own words")
        if self.type not in TEXT_TYPES:
            raise unsupported_type(place, self.type, (*TEXT_TYPES, *IMAGE_TYPES, *FILE_TYPES))
        if self.text is None and self.refusal is None:
            raise unsupported(place, f"A part of type {self.type!r} with no text")
        return self.text or self.refusal or ""


def read_parts(
    content: str | list[Part] | None, place: str, *, may_attach: bool = True
) -> list[str | Attachment]:
    if not isinstance(content, list):
        return [] if content is None else [content]
    return [part.read(f"{place}[{i}]", may_attach=may_attach) for i, part in enumerate(content)]
