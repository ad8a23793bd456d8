"""The one decoder and the one resize rule, shared by training, prediction and the export's metadata."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from archloom.errors import ArchloomError

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

RESIZE_RULE = {
    "orientation": "exif",
    "transparency": "over white",
    "sixteen_bit": "divide by 257",
    "fit": "stretch to size×size, no crop",
    "filter": "bilinear with antialiasing, as Pillow's",
}
DETAIL_PIXELS = 256  # large JPEG photos are decoded at a reduced scale that keeps at least this many pixels a side

# Formats that Pillow may lack are listed too, so that such files are reported and not overlooked.
_SUFFIXES = frozenset(
    f".{name}"
    for name in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)


class UnreadableImageError(ArchloomError):
    pass


def decode(source: ImageSource | IO[bytes], detail: int = DETAIL_PIXELS) -> Image.Image:
    """An upright 8-bit RGB image."""
    try:
        if isinstance(source, np.ndarray):
            if source.dtype not in (np.uint8, np.uint16):
                raise ValueError(f"an array must be uint8, height × width × channels, not {source.dtype}")
            return _to_rgb(Image.fromarray(source))
        if isinstance(source, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(source))
        with Image.open(source) as image:
            image.draft(None, (max(detail, DETAIL_PIXELS),) * 2)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableImageError("not an image in a known format") from None
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save the image with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def resize(image: Image.Image, height: int, width: int) -> np.ndarray:
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def find_images(folder: Path) -> Iterator[tuple[str, ...]]:
    """The image files below a folder as path parts, in name order. Follows links, but not round a loop."""

    def walk(here: str, parts: tuple[str, ...], ancestors: frozenset[str]) -> Iterator[tuple[str, ...]]:
        real = os.path.realpath(here)
        if real in ancestors:
            return
        with os.scandir(here) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from walk(entry.path, (*parts, entry.name), ancestors | {real})
            elif entry.name[entry.name.rfind(".") :].lower() in _SUFFIXES:
                yield (*parts, entry.name)

    return walk(str(folder), (), frozenset())
