"""Decide whether a PDF page that has a little text is really a scan.

Scanners and archives stamp a page number or their own name on a scan, and people type on one.
"""

import pypdfium2 as pdfium
from PIL import ImageStat

MOST_CHARACTERS = 200  # A page with more is read as its text.
# A share of the page's width or height, in which headers, footers and page numbers lie.
MARGIN = 1 / 8
# The share of a scan that pictures must cover: if its text is all in the margins, and if it isn't.
LEAST_COVER, LEAST_COVER_UNDER_TEXT = 0.1, 0.5
DARKEST_PAPER = 180  # A grey, out of 255.

_SAMPLE_SIDE = 128  # Pixels.


def is_scan(page: pdfium.PdfPage, text: str) -> bool:
    """Whether the page must be shown as a picture, since its text would miss its content."""
    if len(text) > MOST_CHARACTERS:
        return False
    pictures = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])
    cover = sum(map(_area, pictures)) / (page.get_width() * page.get_height())
    if cover < LEAST_COVER:
        return False
    if not _text_inside_margins(page):
        return True
    # A title over a photograph isn't a scan, and a scan with OCR text can be read as text.
    return cover >= LEAST_COVER_UNDER_TEXT and not _has_ocr_text(page) and _is_paper(page)


def _area(picture: pdfium.PdfObject) -> float:
    """A PDF image is a unit square, scaled by its own matrix and those of its containers."""
    matrix = picture.get_matrix()
    scale: float = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return scale * _area(picture.container) if picture.container else scale


def _text_inside_margins(page: pdfium.PdfPage) -> str:
    left, bottom, right, top = page.get_bbox()
    x, y = MARGIN * (right - left), MARGIN * (top - bottom)
    text: str = page.get_textpage().get_text_bounded(left + x, bottom + y, right - x, top - y)
    return text.strip()


def _has_ocr_text(page: pdfium.PdfPage) -> bool:
    """OCR programs lay invisible text over the picture."""
    texts = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_TEXT])
    modes = map(pdfium.raw.FPDFTextObj_GetTextRenderMode, texts)
    return pdfium.raw.FPDF_TEXTRENDERMODE_INVISIBLE in modes


def _is_paper(page: pdfium.PdfPage) -> bool:
    sample = page.render(_SAMPLE_SIDE / max(page.get_size())).to_pil().convert("L")
    return ImageStat.Stat(sample).median[0] >= DARKEST_PAPER
