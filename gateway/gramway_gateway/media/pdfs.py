"""Read a PDF's pages: each as its text, or as a picture if it has none or is a scan."""

import re
from collections.abc import Iterator
from contextlib import closing

import pypdfium2 as pdfium
from msgspec.structs import replace

from gramway.limits import RequestLimits
from gramway.protocol import Image
from gramway_gateway.media import images, scans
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
        pictures = 0
        for number, text in enumerate(texts, 1):
            with closing(pdf[number - 1]) as page:
                picture = _picture(page, number, text, room.limits, low_detail=low_detail)
            if picture:
                room.check(images=(pictures := pictures + 1))
                parts.append(picture)
            elif text and parts and isinstance(parts[-1], str):
                parts[-1] += f"\n\n{text}"
            elif text:
                parts.append(text)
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
        with closing(pdf[index]) as page:
            _flatten(page)
        with closing(pdf[index]) as page:
            text = page.get_textpage().get_text_bounded(errors="replace")
        if (length := length + len(text)) > limits.max_body_bytes:
            raise over_limit("is a PDF with more text than a body may have", "--max-body-bytes")
        yield _UNPRINTABLE.sub("", _HYPHEN.sub("-\n", text)).strip()


def _flatten(page: pdfium.PdfPage) -> None:
    """Merge filled forms and annotations into the page. Its text has them once it is reopened."""
    if pdfium.raw.FPDFPage_GetAnnotCount(page):
        # Otherwise PDFium would crop a page whose size is inherited to US Letter.
        page.set_mediabox(*page.get_bbox())
        pdfium.raw.FPDFPage_Flatten(page, pdfium.raw.FLAT_NORMALDISPLAY)


def _picture(
    page: pdfium.PdfPage, number: int, text: str, limits: RequestLimits, *, low_detail: bool
) -> Image | None:
    """Render a page, or return None if its text is enough or it is blank.

    Skipping blank pages lets a model that can't see read the rest of the PDF.
    """
    if text and not scans.is_scan(page, text):
        return None
    embedded = list(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    for each in embedded:
        images.refuse_too_large(each.get_px_size(), limits)
    largest = images.largest_scale(page.get_size(), limits, low_detail=low_detail)
    scale = min(DOTS_PER_INCH / _POINTS_PER_INCH, largest)
    size = images.scaled(page.get_size(), scale)
    # `render` rounds the size up, hence the crop.
    pixels = page.render(scale).to_pil().crop((0, 0, *size)).convert("RGB")
    is_blank = pixels.getextrema() == _WHITE
    if is_blank or text:  # PDFium draws nothing for a picture that it can't decode.
        try:
            for each in embedded:
                each.get_bitmap()
        except pdfium.PdfiumError:
            raise unreadable(f"is a PDF with a damaged picture on page {number}") from None
    if is_blank:
        return None
    place = f" (page {number}, which {'is a scan' if text else 'has no text'})"
    return replace(images.saved(pixels, lossless=True, low_detail=low_detail), place=place)
