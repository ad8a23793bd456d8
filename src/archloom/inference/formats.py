"""Opening image files, including those that Pillow turns away although all their pixels are there."""

import importlib.util
import io
import re
import struct
import threading
import zlib
from contextlib import suppress
from functools import cache

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_STARTS = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
_BITS, _PHOTOMETRIC, _SAMPLES, _NUMBERS, _VOLUME_DEPTH = 258, 262, 277, 339, 32997  # TIFF's tags
_MOST_JPEG_PIXELS = 400_000_000  # Pillow's limit for every format is below what some phones take
_COMMON_FORMATS = ("JPEG", "PNG")
_RARER_FORMATS = ("AVIF", "BMP", "GIF", "HEIF", "JPEG2000", "PPM", "TIFF", "WEBP")  # not EPS, which is a program
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT")  # all that bears on the pixels
_changing_limit = threading.Lock()


def load(content: bytes, detail: int) -> tuple[Image.Image, tuple[int, int]]:
    """The image and its full size. A large JPEG is decoded at a reduced scale that keeps `detail` pixels a side."""
    try:
        return _load(content, detail)
    except OSError, ValueError, SyntaxError:
        if content.startswith(PNG_START):
            return _load(_bare_png(content), detail)
        if content.startswith(JPEG_START):
            # Only the end marker may be missing. If pixels are too, they follow whatever is put in their place.
            one, other = (_load(content + filler * 64 + b"\xff\xd9", detail) for filler in (b"\0", b"\x95"))
            if one[0].tobytes() == other[0].tobytes():
                return one
        raise


def _load(content: bytes, detail: int) -> tuple[Image.Image, tuple[int, int]]:
    file = io.BytesIO(content)  # given a path, Pillow maps some TIFFs into memory, and then turns them wrongly
    try:
        image: Image.Image = Image.open(file, formats=_COMMON_FORMATS)
    except UnidentifiedImageError, Image.DecompressionBombError:
        is_jpeg = content.startswith(JPEG_START)
        image = _open_refused_jpeg(file) if is_jpeg else Image.open(file, formats=[*_COMMON_FORMATS, *rarer_formats()])
    size = image.size
    image.draft(None, (detail, detail))
    image.load()
    return image, size


def _bare_png(content: bytes) -> bytes:
    """The PNG without its colour profile and texts, which may be huge or damaged, and with a proper end."""
    chunks, at = [], len(PNG_START)
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        if kind in _PNG_CHUNKS:
            chunks.append(content[at : at + length + 12])
        at += length + 12
    return b"".join([PNG_START, *chunks, struct.pack(">I4sI", 0, b"IEND", zlib.crc32(b"IEND"))])


class _Photo(JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """Nothing here uses the resolution, and a fault in its tag would lose the image."""


def _open_refused_jpeg(file: io.BytesIO) -> Image.Image:
    file.seek(0)
    with _changing_limit, suppress(Image.DecompressionBombError):
        # Pillow has only this one setting, and refuses twice as many pixels.
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, _MOST_JPEG_PIXELS // 2
        try:
            photo = _Photo(file)
        finally:
            Image.MAX_IMAGE_PIXELS = usual
        if photo.width * photo.height <= _MOST_JPEG_PIXELS:
            return photo
    raise OverflowError(f"a JPEG may have up to {_MOST_JPEG_PIXELS:,} pixels")


@cache
def rarer_formats() -> list[str]:
    Image.init()
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    return [name for name in _RARER_FORMATS if name in Image.OPEN]


def is_beyond_pillow(content: bytes) -> bool:
    """Whether Pillow would lose data: it keeps 8 bits of deep colour, drops bands, and lacks some TIFF number types."""
    if content.startswith(PNG_START):
        return content[24:26] in (b"\x10\x02", b"\x10\x04", b"\x10\x06")  # 16 bits, and several channels
    if not content.startswith(TIFF_STARTS):
        return _deep_ppm_header(content) is not None or _is_deep_jpeg_2000(content)
    try:
        image = Image.open(io.BytesIO(content), formats=["TIFF"])
    except UnidentifiedImageError:
        return True
    tags = image.tag_v2  # type: ignore[attr-defined]
    bits, samples, is_unsigned = tags.get(_BITS, (1,))[0], tags.get(_SAMPLES, 1), tags.get(_NUMBERS, (1,))[0] == 1
    is_plain = bits <= 8 or (bits <= 16 and samples == 1 and tags.get(_PHOTOMETRIC) == 1)
    has_further = samples > len(image.getbands()) or image.mode == "RGBX" or tags.get(_VOLUME_DEPTH, 1) > 1
    return has_further or not (is_plain and is_unsigned)


def _deep_ppm_header(content: bytes) -> re.Match[bytes] | None:
    header = re.match(rb"P6" + 3 * rb"(?:\s|#.*\n)+(\d+)" + rb"\s", content)
    return header if header and int(header[3]) > 255 else None


def _is_deep_jpeg_2000(content: bytes) -> bool:
    if not content.startswith(_JPEG_2000_STARTS):
        return False
    channels, bits = struct.unpack_from(">HB", content, content.index(_JPEG_2000_STARTS[0]) + 40)
    return channels > 1 and bits & 0x7F >= 8  # it is stored less one


def load_samples(content: bytes, most_pages: int) -> tuple[list[np.ndarray], int, bool, int]:
    """The first pages as height × width × samples; the file's page count, transparency and orientation."""
    if header := _deep_ppm_header(content):
        shape = int(header[2]), int(header[1]), 3
        return [np.ndarray(shape, ">u2", content, header.end()).astype(np.uint16)], 1, False, 1
    if not content.startswith(TIFF_STARTS):
        import imagecodecs

        is_png = content.startswith(PNG_START)
        Image.open(io.BytesIO(content := _bare_png(content) if is_png else content))  # refuses too many pixels
        samples = imagecodecs.png_decode(content) if is_png else imagecodecs.jpeg2k_decode(content)
        return [samples], 1, samples.shape[2] in (2, 4), 1
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first = file.pages.first
        if (pixels := first.size // 3) > 2 * (Image.MAX_IMAGE_PIXELS or pixels):  # Pillow's limit for other formats
            raise OverflowError(f"it has {pixels:,} pixels, which exceeds the limit")
        alike = [page for page in file.pages if page.shape == first.shape]  # others are previews
        pages = [np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, 2) for page in alike[:most_pages]]
        pages = [page.reshape(*page.shape[:2], -1) for page in pages]
        has_alpha = pages[0].shape[2] in (2, 4) and any(first.extrasamples[-1:]) and pages[0].dtype.kind == "u"
        # Writers often mark a fourth band as transparency. True transparency is opaque somewhere.
        has_alpha = has_alpha and pages[0][..., -1].max() == np.iinfo(pages[0].dtype).max
        return pages, len(alike) * first.imagedepth, has_alpha, int(first.tags.valueof("Orientation", 1))
