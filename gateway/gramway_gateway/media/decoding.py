"""The program that a decoding process runs. It reads one file after another, until its pipe closes.

PDFium is not thread-safe, and a file can make it or Pillow crash, hang or fill the memory. Here
that ends only this process.
"""

import re
import resource
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

import msgspec
import PIL.Image

from gramway.limits import RequestLimits
from gramway_gateway.media import images, pdfs
from gramway_gateway.media.contents import Contents, Refused, Task
from gramway_gateway.media.faults import AttachmentError, over_limit, unreadable

_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II\*\0|MM\0\*",
    "BMP": rb"BM....\0\0\0\0",
    "AVIF": rb"....ftypavi[fs]",
    "HEIC": rb"....ftyp(hei[cx]|mif1)",
    "ZIP or Office": rb"PK\x03\x04",
    "PDF": rb".{0,1024}%PDF-",  # Readers allow other bytes before the header.
    "HTML": rb"(?i)\s*<(!doctype html|html)",
    "SVG": rb".{0,1024}<svg",
}
_READABLE = "Send a PNG, JPEG, WebP or PDF file"


def decode(task: Task) -> Contents:
    kind = next((k for k, start in _SIGNATURES.items() if re.match(start, task.data, re.S)), None)
    if kind not in ("PNG", "JPEG", "WebP", "PDF"):
        found = f"is a file of type {kind}" if kind else "is not an image or a PDF"
        raise unreadable(f"{found if task.data else 'is empty'}. {_READABLE}")
    try:
        if kind == "PDF":
            return pdfs.read(task.data, task.room, low_detail=task.low_detail)
        task.room.check(images=1)
        return Contents((images.read(task.data, task.room.limits, low_detail=task.low_detail),))
    except AttachmentError:
        raise
    except MemoryError:
        raise over_limit("takes too much memory to decode", "--max-image-pixels") from None
    except Exception:  # Pillow raises errors of many kinds for a damaged file.
        raise unreadable(f"is a damaged {kind} file. It may have been cut short") from None


def _limit_memory(limits: RequestLimits) -> None:
    """Cap this process's memory. WebP needs the most: four copies at four bytes a pixel."""
    most = (512 << 20) + 16 * limits.max_image_pixels + 4 * limits.max_attachment_bytes
    with suppress(ValueError, OSError, OverflowError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _serve(connection: Connection) -> None:
    while True:
        task = msgspec.msgpack.decode(connection.recv_bytes(), type=Task)
        _limit_memory(task.room.limits)
        # The alarm ends the process even inside a native call, and even if the gateway has died.
        signal.setitimer(signal.ITIMER_REAL, min(task.room.limits.max_attachment_seconds, 1e6))
        try:
            result: Contents | Refused = decode(task)
        except AttachmentError as error:
            result = Refused(error.code, error.message)
        signal.setitimer(signal.ITIMER_REAL, 0)
        connection.send_bytes(msgspec.msgpack.encode(result))
        del task, result


if __name__ == "__main__":
    PIL.Image.MAX_IMAGE_PIXELS = None  # --max-image-pixels takes its place.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The parent may have ignored it.
    warnings.simplefilter("ignore")  # They would be about callers' files.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would contain a caller's file.
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
