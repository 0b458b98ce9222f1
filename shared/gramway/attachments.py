"""An image or a PDF for a model to read, and how a request carries it."""

import base64
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from gramway.errors import Code, GramwayError

if TYPE_CHECKING:
    from PIL.Image import Image

Detail = Literal["auto", "low", "high"]

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".pdf")
MOST_BYTES = 64 << 20  # A larger file isn't even read. The server's own limit is usually lower.

_PDF = "application/pdf"
# How a server's error message names a file, such as messages[0].content[2].image_url or images[1].
_PLACE = re.compile(r"(?:messages\[\d+\]\.content|images)\[(\d+)\](?:\.\w+)*")
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/webp": rb"(?s)RIFF....WEBP",
    _PDF: rb"(?s).{0,1024}?%PDF-\d",  # Some programs write a few bytes before the header.
}


class Attachment:
    """A PNG, JPEG, WebP or PDF file, given as its path, its bytes or a PIL image.

    A path is read only when its request is sent. A PIL image is copied at once.
    """

    def __init__(
        self, source: "str | os.PathLike[str] | bytes | Image", detail: Detail | None = None
    ) -> None:
        check_detail(detail)
        self.detail = detail
        self.source: Path | bytes
        if isinstance(source, str | os.PathLike):
            self.source = Path(source)
        elif isinstance(source, bytes | bytearray):
            self.source = bytes(source)
        elif _is_pil_image(source):
            self.source = _saved(source)
        else:
            raise TypeError(f"An attachment is a path, bytes or a PIL image, not {source!r:.60}.")

    def __repr__(self) -> str:
        shown = str(self.source) if isinstance(self.source, Path) else f"{len(self.source)} bytes"
        return f"<Attachment: {shown}>"


def is_attachable(value: object) -> bool:
    """Whether a value in a prompt is a file to attach. A `str` is always text, never a path."""
    return isinstance(value, Attachment | os.PathLike) or _is_pil_image(value)


def check_detail(detail: object) -> None:
    if detail not in (None, *get_args(Detail)):
        raise ValueError(f"detail is 'auto', 'low' or 'high', not {detail!r}.")


def is_image_or_pdf(path: Path) -> bool:
    """Judge by the file's suffix, so that a damaged file counts, or else by its first bytes."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with suppress(OSError), path.open("rb") as file:
        # Few enough bytes that a text file which mentions %PDF- near its start isn't taken for a
        # PDF.
        start = file.read(12)
        return _media_type(start) is not None
    return False


def read(attachment: Attachment) -> tuple[str, bytes]:
    """Return the attachment's media type and its contents."""
    source = attachment.source
    name = _printable(str(source)) if isinstance(source, Path) else "The attachment"
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                is_large = os.fstat(file.fileno()).st_size > MOST_BYTES
                data = b"" if is_large else file.read(MOST_BYTES + 1)  # A pipe has no size.
        else:
            is_large, data = False, source
    except (OSError, ValueError) as error:
        raise _refusal(f"Can't read {name}: {getattr(error, 'strerror', None) or error}.") from None
    if is_large or len(data) > MOST_BYTES:
        raise _refusal(f"{name} is over {MOST_BYTES >> 20} MiB.", Code.REQUEST_TOO_LARGE)
    if not (kind := _media_type(data)):
        raise _refusal(f"{name} is {'not a PNG, JPEG, WebP or PDF file' if data else 'empty'}.")
    return kind, data


def chat_part(attachment: Attachment) -> dict[str, Any]:
    """The attachment as a content part of a Chat Completions message."""
    url, detail = _data_url(attachment), _detail(attachment)
    if not url.startswith(f"data:{_PDF}"):
        return {"type": "image_url", "image_url": {"url": url, **detail}}
    source = attachment.source
    name = _printable(source.name) if isinstance(source, Path) else "document.pdf"
    return {"type": "file", "file": {"file_data": url, "filename": name, **detail}}


def decision_image(attachment: Attachment) -> dict[str, str]:
    """The attachment as an item of `images` in a request to /v1/systemone."""
    return {"url": _data_url(attachment), **_detail(attachment)}


def with_names(message: str, names: Sequence[object]) -> str:
    """Rewrite a server's error message so that it names the caller's files.

    The server knows a file only by its place in the request, such as `images[0]`. That place is
    replaced with `names[0]`.
    """

    def name(place: re.Match[str]) -> str:
        return str(names[int(place[1])]) if int(place[1]) < len(names) else place[0]

    return _PLACE.sub(name, message)


def _data_url(attachment: Attachment) -> str:
    kind, data = read(attachment)
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _detail(attachment: Attachment) -> dict[str, str]:
    return {"detail": attachment.detail} if attachment.detail else {}


def _media_type(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


def _printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()


def _is_pil_image(value: object) -> bool:
    """Avoids importing PIL: if the value is a PIL image, the caller has imported it already."""
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def _saved(image: "Image") -> bytes:
    """Encode a PIL image.

    A JPEG stays a JPEG, since a photograph is ten times as large as a PNG.
    """
    from PIL import ImageOps

    file = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if image.format in ("JPEG", "MPO"):
            upright.convert("RGB").save(file, "JPEG", quality=95)
        elif upright.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
            upright.save(file, "PNG")
        else:
            upright.convert("RGBA").save(file, "PNG")
    except Exception as error:  # PIL decodes only now, and has no one class for a damaged file.
        raise _refusal(f"The image is damaged, or has been closed: {error!r}.") from None
    return file.getvalue()


def _refusal(message: str, code: Code = Code.INVALID_REQUEST) -> GramwayError:
    return GramwayError(code, message, "messages")
