"""Read a PDF's pages: each as its text if it has some, and otherwise as a picture."""

import re
from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium
from msgspec.structs import replace

from gramway.limits import RequestLimits
from gramway.protocol import Image
from gramway_gateway.media import images
from gramway_gateway.media.contents import Contents, Room
from gramway_gateway.media.faults import over_limit, unreadable

DOTS_PER_INCH = 150

_POINTS_PER_INCH = 72
_WHITE = ((255, 255),) * 3  # The least and the greatest value in each channel.
# PDFium marks a hyphen at the end of a line with one of these two, and joins the lines.
_HYPHEN = re.compile("[\x02\ufffe]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ufeff]")


def read(data: bytes, room: Room, *, low_detail: bool) -> Contents:
    parts: list[str | Image] = []
    with closing(_opened(data)) as pdf:
        pdf.init_forms()
        room.check(pages=(pages := len(pdf)))
        texts = list(_texts(pdf, room.limits))
        scans = 0
        for index, text in enumerate(texts):
            if text and parts and isinstance(parts[-1], str):
                parts[-1] += f"\n\n{text}"
            elif text:
                parts.append(text)
            elif picture := _picture(pdf, index, room.limits, low_detail=low_detail):
                room.check(images=(scans := scans + 1))
                parts.append(replace(picture, place=f" (page {index + 1}, which has no text)"))
    if not parts:
        raise unreadable("is a PDF whose pages are all blank, or can't be read")
    return Contents(tuple(parts), pages)


def _opened(data: bytes) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise unreadable("is a PDF that needs a password. Save a copy without one") from None
        raise


def _texts(pdf: pdfium.PdfDocument, limits: RequestLimits) -> Iterator[str]:
    length = 0
    for index in range(len(pdf)):
        if pdf.formenv:  # What was typed into a form becomes text only when the page is flattened.
            with closing(pdf[index]) as page:
                page.flatten()
        with closing(pdf[index]) as page:
            text = page.get_textpage().get_text_bounded(errors="replace")
        if (length := length + len(text)) > limits.max_body_bytes:
            raise over_limit("is a PDF with more text than a body may have", "--max-body-bytes")
        yield _UNPRINTABLE.sub("", _HYPHEN.sub("-\n", text)).strip()


def _picture(
    pdf: pdfium.PdfDocument, index: int, limits: RequestLimits, *, low_detail: bool
) -> Image | None:
    """None for a blank page, which must not keep a text model from reading the others."""
    with closing(pdf[index]) as page:
        embedded = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
        for each in embedded:
            images.refuse_too_large(each.get_px_size(), limits)
        largest = images.largest_scale(page.get_size(), limits, low_detail=low_detail)
        scale = min(DOTS_PER_INCH / _POINTS_PER_INCH, largest)
        size = images.scaled(page.get_size(), scale)
        pixels = page.render(scale).to_pil().crop((0, 0, *size)).convert("RGB")  # It rounds up.
        if pixels.getextrema() != _WHITE:
            return images.saved(pixels, lossless=True, low_detail=low_detail)
        try:
            for each in embedded:  # PDFium draws nothing for a picture that it can't decode.
                each.get_bitmap()
        except pdfium.PdfiumError:
            raise unreadable(f"is a PDF with a damaged picture on page {index + 1}") from None
    return None
