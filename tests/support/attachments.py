"""Small pictures and PDFs. The scripted model reads a picture as its colour, as in "[255,0,0]"."""

import base64
import zlib
from io import BytesIO

from PIL import Image

RED, BLUE = (255, 0, 0), (0, 0, 255)


def saved(pixels, format="PNG", **options):
    pixels.save(file := BytesIO(), format, **options)
    return file.getvalue()


def picture(colour=RED, size=(40, 30), format="PNG", **options):
    return saved(Image.new("RGB", size, colour), format, **options)


def data_url(data, type="image/png"):
    return f"data:{type};base64,{base64.b64encode(data).decode()}"


def text_page(*lines):
    shown = " ".join(f"({line}) Tj T*" for line in lines)
    return f"BT /F 12 Tf 14 TL 20 250 Td {shown} ET".encode()


def drawn_page(colour=RED):
    """A page with a block of this colour in its middle, and no text."""
    return "{} {} {} rg 20 20 160 260 re f".format(*(each / 255 for each in colour)).encode()


def stream(data, entries=""):
    return b"<< %b /Length %d >> stream\n%b\nendstream" % (entries.encode(), len(data), data)


def pdf(*pages, size=(200, 300), more=(), page="", catalog="", trailer=""):
    """Each page is its drawing commands. The objects in `more` have the numbers from 4 on.

    The first of those can be drawn as /X. The last three arguments add entries.
    """
    first = 4 + len(more)
    kids = " ".join(f"{first + 2 * index} 0 R" for index in range(len(pages)))
    box = f"/MediaBox [0 0 {size[0]} {size[1]}]"  # The pages inherit it.
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog} >>".encode(),
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} {box} >>".encode(),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        *more,
    ]
    resources = "/Resources << /Font << /F 3 0 R >> /XObject << /X 4 0 R >> >>"
    for commands in pages:
        entries = f"{resources} {page}"
        contents = f"/Contents {len(objects) + 2} 0 R"
        objects.append(f"<< /Type /Page /Parent 2 0 R {entries} {contents} >>".encode())
        objects.append(stream(zlib.compress(commands), "/Filter /FlateDecode"))
    file, table = b"%PDF-1.7\n", b"0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    count = len(objects) + 1
    end = f"trailer\n<< /Size {count} /Root 1 0 R {trailer} >>\nstartxref\n{len(file)}\n%%EOF\n"
    return file + b"xref\n0 %d\n" % count + table + end.encode()


# It paints a large page over and over, which would take minutes.
SLOW = pdf(b"0 0 m 900 1 l 900 900 l 1 900 l f\n" * 200_000, size=(900, 900))
