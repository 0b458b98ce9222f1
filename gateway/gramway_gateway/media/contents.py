"""What the gateway and a decoding process send to each other."""

from msgspec import Struct

from gramway.errors import Code
from gramway.limits import RequestLimits
from gramway.protocol import Image
from gramway_gateway.media.faults import too_many


class Room(Struct):
    """A request's limits, and how much of them its attachments have used."""

    limits: RequestLimits
    bytes: int = 0
    images: int = 0
    pages: int = 0

    def check(self, *, bytes: int = 0, images: int = 0, pages: int = 0) -> None:
        """Refuse the attachment that would add this much."""
        limits = self.limits
        if self.bytes + bytes > limits.max_attachment_bytes:
            noun = "bytes of images and PDFs"
            raise too_many(limits.max_attachment_bytes, noun, "--max-attachment-bytes")
        if self.images + images > limits.max_images:
            raise too_many(limits.max_images, "images", "--max-images")
        if self.pages + pages > limits.max_pages:
            raise too_many(limits.max_pages, "pages of PDFs", "--max-pages")

    def take(self, *, bytes: int = 0, images: int = 0, pages: int = 0) -> None:
        self.check(bytes=bytes, images=images, pages=pages)
        self.bytes += bytes
        self.images += images
        self.pages += pages


class Task(Struct):
    data: bytes
    low_detail: bool
    room: Room


class Contents(Struct, frozen=True, tag=True):
    """A decoded file. An image's `place` here is only a suffix, such as " (page 2, ...)"."""

    parts: tuple[str | Image, ...]
    pages: int = 0

    @property
    def images(self) -> int:
        return sum(isinstance(part, Image) for part in self.parts)

    @property
    def size(self) -> int:
        return sum(len(part.data if isinstance(part, Image) else part) for part in self.parts)


class Refused(Struct, tag=True):
    code: Code
    problem: str
