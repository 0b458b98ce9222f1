"""Read the bytes that a request carries in a string: a data URL, or plain base64."""

import binascii
import re
from urllib.parse import unquote_to_bytes

from gramway_gateway.media.faults import unreadable

_WEB_URL = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA_URL = re.compile(rb"\s*data:([^,]*),", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_PATH = re.compile(r"(?i)\s*(file:|blob:|[a-z0-9+]+://|.*\.(png|jpe?g|webp|pdf)\s*$)")


def is_web_url(source: str) -> bool:
    return bool(_WEB_URL.match(source))


def inline(source: str) -> bytes:
    """The media type is ignored, since it is often wrong."""
    data = source.encode()
    if url := _DATA_URL.match(data):
        data = data[url.end() :]
        if b"base64" not in url[1].lower() and not _is_base64(data[:64]):
            return unquote_to_bytes(data)
    elif _PATH.match(source[:1024]):
        problem = "names a file that the gateway can't open"
        raise unreadable(f"{problem}. Send its bytes in a data URL, or upload it to /v1/files")
    if data.startswith((b"b'", b'b"')):
        raise unreadable("has Python's b'...' around its base64. Call .decode() on it")
    for escaped, plain in ((b"%2B", b"+"), (b"%2F", b"/"), (b"%3D", b"="), (b"%0A", b"\n")):
        data = data.replace(escaped, plain).replace(escaped.lower(), plain)
    data = data.translate(_URL_SAFE, delete=b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except binascii.Error:
        raise unreadable("is not valid base64. It may have been cut short or changed") from None


def _is_base64(start: bytes) -> bool:
    """Whether data looks like base64, since people leave ";base64" out of data URLs.

    A percent-encoded image or PDF never begins with only base64's characters.
    """
    return bool(re.fullmatch(rb"[\w+/=\s-]+", start))
