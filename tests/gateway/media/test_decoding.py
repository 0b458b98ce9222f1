"""What a file's bytes become. These run a decoding process's code in the test's own."""

import base64
import random
import struct
import textwrap
import zlib
from io import BytesIO
from urllib.parse import quote

import pytest
from PIL import ExifTags, Image, ImageOps

from gramway.limits import RequestLimits
from gramway_gateway.media.contents import Room, Task
from gramway_gateway.media.decoding import decode
from gramway_gateway.media.faults import AttachmentError
from gramway_gateway.media.sources import inline
from tests.support.attachments import BLUE, RED, drawn_page, pdf, picture, saved, stream, text_page

WHITE = 255, 255, 255
NOISE = Image.frombytes("RGB", (24, 16), random.Random(0).randbytes(24 * 16 * 3))
BASE64 = base64.b64encode(PNG := saved(NOISE) + b"\0" * (1 - len(saved(NOISE)) % 3 + 3)).decode()
DRAW_X = b"q 200 0 0 300 0 0 cm /X Do Q"
PAPER, PHOTO = (picture(colour, format="JPEG") for colour in ((230, 230, 230), BLUE))


def parts(data, low_detail=False, **limits):
    return decode(Task(data, low_detail, Room(RequestLimits(**limits)))).parts


def pixels(image):
    opened = Image.open(BytesIO(image.data))
    assert opened.size == (image.width, image.height)
    return opened.convert("RGB")


def middle(image):
    return pixels(image).getpixel((image.width // 2, image.height // 2))


def with_size(png, width, height):
    """A PNG whose header claims another size."""
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def jpeg_object(data):
    kind = "/Subtype /Image /ColorSpace /DeviceRGB /BitsPerComponent 8 /Filter /DCTDecode"
    return stream(data, f"{kind} /Width 40 /Height 30")


def scan(data, commands=DRAW_X):
    """A PDF of one page, which is a JPEG."""
    return pdf(commands, more=[jpeg_object(data)])


def written(text, y, mode=0):
    return f" BT /F 12 Tf {mode} Tr 40 {y} Td ({text}) Tj ET".encode()


@pytest.mark.parametrize(
    "source",
    [
        f"data:image/png;base64,{BASE64}",
        f" DATA:IMAGE/JPG;charset=utf-8;BASE64, {BASE64}\n",
        f"data:;base64,{BASE64.rstrip('=')}",
        f"data:image/png,{BASE64}",
        "data:image/png;base64," + "\r\n".join(textwrap.wrap(BASE64, 76)),
        f"data:image/png;base64,{quote(BASE64, safe='')}",
        f"data:image/png,{quote(PNG)}",
        base64.urlsafe_b64encode(PNG).decode(),
        BASE64,
    ],
    ids=range(9),
)
def test_base64_is_read_as_people_write_it(source):
    assert set("+/=") <= set(BASE64)
    assert inline(source) == PNG


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (f"data:image/png;base64,{BASE64.encode()}", "Call .decode"),
        (f"data:image/png;base64,{BASE64[:41]}", "not valid base64"),
        (f"data:image/png;base64,{BASE64[:40]}...", "not valid base64"),
        ("data:image/png;base64,{encoded}", "not valid base64"),
        *((path, "can't open") for path in ("file:///a", "C:\\a b.JPG", "./a.pdf", "s3://a/b")),
    ],
    ids=range(8),
)
def test_a_slip_in_a_source_is_named(source, cause):
    with pytest.raises(AttachmentError, match=cause):
        inline(source)


@pytest.mark.parametrize(
    "data",
    [
        *(saved(NOISE, format) for format in ("PNG", "JPEG", "WEBP")),
        *(saved(NOISE.convert(mode)) for mode in ("1", "L", "P", "RGBA")),
        saved(NOISE, "MPO", save_all=True, append_images=[NOISE]),
        saved(NOISE, "JPEG", exif=b"Exif\0\0damaged"),
    ],
    ids=range(9),
)
def test_a_picture_that_needs_no_change_keeps_its_bytes(data):
    (image,) = parts(data)
    assert (image.data, image.width, image.height, image.low_detail) == (data, 24, 16, False)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_a_picture_is_turned_as_its_exif_says(format, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    (corner := Image.new("RGB", (64, 32))).paste(WHITE, (0, 0, 16, 16))
    data = saved(corner, format, exif=exif)
    (image,) = parts(data)
    wanted = ImageOps.exif_transpose(Image.open(BytesIO(data)))

    def bright(each):
        return each.size, each.convert("L").point(lambda grey: grey > 128).getbbox()

    assert bright(pixels(image)) == bright(wanted)
    assert parts(image.data) == (image,)


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (saved(Image.new("RGBA", (9, 9), (0, 0, 0, 0))), WHITE),
        (saved(Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "WEBP"), WHITE),
        (saved(Image.new("RGBA", (9, 9), (255, 0, 0, 128))), (255, 127, 127)),
        (saved(Image.new("LA", (9, 9), (0, 0))), WHITE),
        (saved(Image.new("P", (9, 9), RED), transparency=0), WHITE),
        (picture(BLUE, transparency=BLUE), WHITE),
        (saved(Image.new("I;16", (9, 9), 0x4000)), (64, 64, 64)),
        (saved(Image.new("I;16", (9, 9), 0x4000), transparency=0x4000), WHITE),
        (saved(Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG"), RED),
        (saved(Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", icc_profile=b"bad"), RED),
    ],
    ids=range(10),
)
def test_every_mode_becomes_its_colour_on_white(data, colour):
    (image,) = parts(data)
    assert not Image.open(BytesIO(image.data)).has_transparency_data
    assert middle(image) == pytest.approx(colour, abs=2)


@pytest.mark.parametrize(
    ("size", "low_detail", "wanted"),
    [
        ((1000, 600), True, (512, 307)),
        ((300, 200), True, (300, 200)),
        ((3000, 1), True, (512, 1)),
        ((2000, 1000), False, (1000, 500)),
        ((100, 4000), False, (100, 4000)),
        ((32768, 2), False, (16384, 1)),
    ],
)
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_large_picture_is_shrunk_once_and_always_alike(format, size, low_detail, wanted):
    data, limits = picture(BLUE, size, format), {"shrink_to_pixels": 500_000}
    (image,) = parts(data, low_detail, **limits)
    assert (image.width, image.height, image.low_detail) == (*wanted, low_detail)
    assert middle(image) == pytest.approx(BLUE, abs=2)
    assert parts(data, low_detail, **limits) == parts(image.data, low_detail, **limits) == (image,)


def test_a_pdf_is_its_text_and_a_picture_of_each_page_that_has_none():
    pages = text_page("One", "caf\\351"), b"", text_page("Two"), drawn_page(BLUE), text_page("End")
    first, image, last = parts(b"junk\n" + pdf(*pages))
    assert (first, last) == ("One\ncafé\n\nTwo", "End")
    assert (image.place, middle(image)) == (" (page 4, which has no text)", BLUE)
    assert (image.width, image.height) == (416, 625)


def test_a_word_that_a_pdf_breaks_keeps_its_hyphen():
    assert parts(pdf(text_page("a well-", "known word"))) == ("a well-\nknown word",)


def test_a_scan_is_read_and_a_blank_scan_is_left_out():
    assert middle(*parts(scan(saved(NOISE.resize((40, 30)), "JPEG")))) != WHITE
    assert middle(*parts(scan(picture(RED, format="JPEG")))) == pytest.approx(RED, abs=2)
    with pytest.raises(AttachmentError, match="all blank"):
        parts(scan(picture(WHITE, format="JPEG")))


STRIPS = b" ".join(b"q 200 0 0 20 0 %d cm /X Do Q" % y for y in range(0, 300, 20))
SCANS = {
    "a page number": (PAPER, DRAW_X + written("7", 10)),
    "a scanner's name": (PHOTO, b"q 60 0 0 240 70 40 cm /X Do Q" + written("Scanned by Acme", 8)),
    "a watermark": (PAPER, DRAW_X + written("COPY", 150)),
    "a watermark over strips": (PAPER, STRIPS + written("COPY", 150)),
}
NOT_SCANS = {
    "a title over a photograph": (PHOTO, DRAW_X + written("Report", 150)),
    "recognised words": (PAPER, DRAW_X + written("Report", 150, mode=3)),
    "a logo": (PHOTO, b"q 40 0 0 30 0 0 cm /X Do Q" + written("Report", 285)),
    "a figure": (PAPER, b"q 160 0 0 120 20 160 cm /X Do Q" + written("Report", 140)),
    "a letterhead": (PAPER, DRAW_X + b" " + text_page(*["Report on the year"] * 12)),
}


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_with_a_little_text_on_it_is_still_a_picture(name):
    (image,) = parts(scan(*SCANS[name]))
    assert image.place == " (page 1, which is a scan)"


@pytest.mark.parametrize("name", NOT_SCANS)
def test_a_page_with_a_picture_and_words_of_its_own_is_text(name):
    (text,) = parts(scan(*NOT_SCANS[name]))
    assert text.startswith("Report")


def test_a_scan_is_found_inside_the_group_that_a_stamping_program_puts_it_in():
    entries = "/Subtype /Form /BBox [0 0 2 3] /Resources << /XObject << /Y 5 0 R >> >>"
    more = [stream(b"2 0 0 3 0 0 cm /Y Do", entries), jpeg_object(PAPER)]
    (image,) = parts(pdf(b"q 100 0 0 100 0 0 cm /X Do Q" + written("7", 10), more=more))
    assert middle(image) == pytest.approx((230, 230, 230), abs=2)


@pytest.mark.parametrize(
    ("size", "page", "low_detail", "wanted"),
    [
        ((595, 842), "", True, (361, 512)),
        ((595, 842), "/Rotate 90", True, (512, 361)),
        ((14000, 14000), "", False, (300, 300)),
    ],
)
def test_a_page_is_drawn_within_the_limits(size, page, low_detail, wanted):
    data = pdf(drawn_page(), size=size, page=page)
    (image,) = parts(data, low_detail, shrink_to_pixels=200_000 if low_detail else 90_000)
    assert (pixels(image).size, image.low_detail) == (wanted, low_detail)


def test_what_was_typed_into_a_form_is_read():
    field = b"<< /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (Ada) /F 4 /DA (/F 12 Tf) "
    field += b"/Rect [20 100 180 120] >>"
    form = "/AcroForm << /Fields [4 0 R] /DR << /Font << /F 3 0 R >> >> >>"
    top_of_a4 = {"size": (595, 842), "more": [field], "page": "/Annots [4 0 R]", "catalog": form}
    (text,) = parts(pdf(written("Name:", 810), **top_of_a4))
    assert text.split() == ["Name:", "Ada"]


def test_what_was_typed_onto_a_page_with_no_form_is_read():
    note = b"<< /Type /Annot /Subtype /FreeText /F 4 /Rect [20 100 180 120] /AP << /N 5 0 R >> >>"
    entries = "/Subtype /Form /BBox [0 0 160 20] /Resources << /Font << /F 3 0 R >> >>"
    more = [note, stream(written("Ada", 5), entries)]
    (text,) = parts(pdf(text_page("Name:"), more=more, page="/Annots [4 0 R]"))
    assert text.split() == ["Name:", "Ada"]


LOCK = f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >>".encode()
REFUSED = {
    "is empty": (b"", {}),
    "is not an image or a PDF": (b"plain words", {}),
    "type GIF": (picture(format="GIF"), {}),
    "type HEIC": (b"\0\0\0\x18ftypheic", {}),
    "type HTML": (b"<!DOCTYPE html><p>Sign in", {}),
    "an animation": (picture(save_all=True, append_images=[NOISE.resize((40, 30))]), {}),
    "damaged PNG": (PNG[:200], {}),
    "damaged JPEG": (saved(NOISE, "JPEG")[:-100], {}),
    "damaged WebP": (saved(NOISE, "WEBP")[:-100], {}),
    "damaged PDF": (pdf(text_page("a"))[:100], {}),
    "damaged picture on page 1": (scan(b"no JPEG"), {}),
    "a damaged picture": (scan(b"no JPEG", DRAW_X + written("7", 10)), {}),
    "needs a password": (pdf(b"", more=[LOCK], trailer="/Encrypt 4 0 R /ID [<00> <00>]"), {}),
    "all blank": (pdf(b"", b""), {}),
    "9,000 by 9,000 pixels.*--max-image-pixels": (with_size(PNG, 9000, 9000), {}),
    "40 by 30 pixels.*--max-image-pixels": (scan(b""), {"max_image_pixels": 1199}),
    "2 pages.*--max-pages": (pdf(b"", b"", b""), {"max_pages": 2}),
    "1 images.*--max-images": (pdf(drawn_page(), drawn_page()), {"max_images": 1}),
    "--max-body-bytes": (pdf(text_page("many words")), {"max_body_bytes": 5}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    data, limits = REFUSED[cause]
    with pytest.raises(AttachmentError, match=cause):
        parts(data, **limits)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_a_file_with_bytes_changed_is_refused_or_gives_a_picture_that_opens(format):
    rng, outcomes = random.Random(format), set()
    for _ in range(200):
        data = bytearray(saved(NOISE, format))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            pixels(*parts(bytes(data), max_image_pixels=10_000))
            outcomes.add("read")
        except AttachmentError:
            outcomes.add("refused")
    assert "refused" in outcomes
