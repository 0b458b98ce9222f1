"""Make a picture upright, opaque and small enough. The same bytes always give the same result."""

import math
from contextlib import suppress
from io import BytesIO

import PIL.Image
from PIL import ExifTags, ImageCms
from PIL.Image import Image as Pixels
from PIL.Image import Resampling, Transpose

from gramway.limits import RequestLimits
from gramway.protocol import Image
from gramway_gateway.media.faults import over_limit, unreadable

FORMATS = ("PNG", "JPEG", "WEBP")
LOW_DETAIL_SIDE = 512
LONGEST_SIDE = 16_384
LARGEST_PNG = 2 << 20  # Bytes. A larger one holds a photograph, which JPEG suits.

# What makes a picture upright, by its EXIF orientation.
_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def read(data: bytes, limits: RequestLimits, *, low_detail: bool) -> Image:
    """Decode and normalise a picture. One that needs no change keeps its original bytes."""
    file = PIL.Image.open(BytesIO(data), formats=FORMATS)  # This reads only the header.
    refuse_too_large(file.size, limits)
    is_jpeg = file.format not in ("PNG", "WEBP")  # Pillow calls a phone's JPEG "MPO".
    if not is_jpeg and getattr(file, "is_animated", False):
        raise unreadable("is an animation. Send one frame of it")
    scale = min(1, largest_scale(file.size, limits, low_detail=low_detail))
    size = scaled(file.size, scale)
    file.draft(None, size)  # A JPEG can be decoded at a half, a quarter or an eighth of its size.
    file.load()
    turn, pixels = _turn(file), _opaque(file)
    if scale == 1 and turn is None and pixels is file:
        return Image(data, *size, low_detail)
    pixels = pixels if pixels.mode in ("RGB", "L") else pixels.convert("RGB")
    pixels = pixels.resize(size, Resampling.LANCZOS, reducing_gap=3)
    pixels = pixels if turn is None else pixels.transpose(turn)
    return saved(pixels, lossless=not is_jpeg, low_detail=low_detail)


def refuse_too_large(size: tuple[int, int], limits: RequestLimits) -> None:
    width, height = size
    if width * height > limits.max_image_pixels:
        problem = f"has a picture of {width:,} by {height:,} pixels"
        most = f"the most is {limits.max_image_pixels:,} in all"
        raise over_limit(f"{problem}, and {most}", "--max-image-pixels")


def largest_scale(size: tuple[float, float], limits: RequestLimits, *, low_detail: bool) -> float:
    """The scale at the size limit. Area is the tighter limit, so a long receipt stays legible."""
    side = LOW_DETAIL_SIDE if low_detail else LONGEST_SIDE
    return min(side / max(size), math.sqrt(limits.shrink_to_pixels / math.prod(size)))


def scaled(size: tuple[float, float], scale: float) -> tuple[int, int]:
    """The scaled size, rounded down, with some allowance for floating-point error."""
    width, height = size
    return max(1, int(width * scale + 1e-9)), max(1, int(height * scale + 1e-9))


def saved(pixels: Pixels, *, lossless: bool, low_detail: bool) -> Image:
    pixels.info.clear()
    file = BytesIO()
    if lossless:
        pixels.save(file, "PNG", compress_level=3)
    if not lossless or file.tell() > LARGEST_PNG:
        pixels.save(file := BytesIO(), "JPEG", quality=92, subsampling=0)
    return Image(file.getvalue(), *pixels.size, low_detail)


def _turn(file: Pixels) -> Transpose | None:
    try:
        return _TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # If the EXIF is damaged, leave the picture as it is stored, as viewers do.
        return None


def _opaque(pixels: Pixels) -> Pixels:
    """Remove transparency, CMYK and 16-bit grey. Returns `pixels` itself if it has none."""
    if pixels.mode == "CMYK":
        return _from_cmyk(pixels)
    if pixels.mode.startswith("I"):
        return _from_16_bits(pixels)
    if not pixels.has_transparency_data:
        return pixels
    rgba = pixels if pixels.mode == "RGBA" else pixels.convert("RGBA")
    if rgba.getchannel("A").getextrema() == (255, 255):
        return pixels
    white = PIL.Image.new("RGB", rgba.size, "white")
    white.paste(rgba, mask=rgba)
    return white


def _from_cmyk(pixels: Pixels) -> Pixels:
    if profile := pixels.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            if rgb := ImageCms.profileToProfile(pixels, BytesIO(profile), srgb, outputMode="RGB"):
                return rgb
    return pixels.convert("RGB")


def _from_16_bits(pixels: Pixels) -> Pixels:
    """Pillow's own conversion would clip each grey above 255 to white."""
    clear = pixels.info.get("transparency")
    greys = [255 if grey == clear else grey >> 8 for grey in range(1 << 16)]
    return pixels.convert("I").point(greys, "L")
