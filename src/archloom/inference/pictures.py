"""From a file, bytes or an array to upright pixels at their full depth."""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from archloom.errors import ArchloomError
from archloom.inference import formats
from archloom.inference.files import Packed

DETAIL_PIXELS = 256  # large JPEG photos are decoded at a reduced scale that keeps at least this many pixels a side
_ARRAY_START = b"\x93NUMPY"
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

type ImageSource = str | os.PathLike[str] | Packed | bytes | Image.Image | np.ndarray


class UnreadableImageError(ArchloomError):
    pass


class Picture(NamedTuple):
    pixels: Image.Image | np.ndarray  # an array, shaped height × width × 1 or 3, if they have more than 8 bits
    longest_side: int  # in the file
    unused_pages: int = 0
    unused_bands: int = 0
    alpha: np.ndarray | None = None  # of an array, as bytes


def open_picture(source: ImageSource, detail: int = DETAIL_PIXELS, pages: int = 1) -> Picture:
    """Decodes an image. A file of exactly `pages` grey pages has a channel in each; any other gives its first page."""
    try:
        if isinstance(source, Image.Image):
            return _from_pillow(source, max(source.size), pages)
        if hasattr(source, "__array__"):
            return _from_array(source)
        file = Path(source) if isinstance(source, str | os.PathLike) else source
        content = file.read_bytes() if isinstance(file, Path | Packed) else bytes(memoryview(file))
        if content.startswith(_ARRAY_START):
            return _from_array(np.load(io.BytesIO(content), allow_pickle=False))
        if formats.is_beyond_pillow(content):
            return _from_samples(*formats.load_samples(content, pages), pages)
        image, size = formats.load(content, max(detail, DETAIL_PIXELS))
        return _from_pillow(image, max(size), pages)
    except UnidentifiedImageError:
        cure = "" if "HEIF" in formats.rarer_formats() else " (HEIC needs pip install pillow-heif)"
        raise UnreadableImageError(f"not an image in a known format{cure}") from None
    except ModuleNotFoundError as error:  # in the small install
        raise UnreadableImageError(f"it needs pip install {error.name}") from None
    except Exception as error:  # a damaged file can make a decoder raise anything
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error).strip().rstrip(".")) from None


def as_file(image: Any) -> bytes:
    """A Pillow image or an array as the bytes of a file, from which `open_picture` gives the same picture."""
    picture, file = open_picture(image if isinstance(image, Image.Image) else np.asarray(image)), io.BytesIO()
    if isinstance(picture.pixels, np.ndarray):
        np.save(file, np.asarray(image) if picture.unused_bands else picture.pixels)
    else:
        picture.pixels.save(file, "TIFF" if picture.pixels.mode in ("CMYK", "YCbCr") else "PNG", compress_level=0)
    return file.getvalue()


def _from_pillow(image: Image.Image, longest_side: int, pages: int) -> Picture:
    first, count = _upright(image), 1
    if image.format not in (None, "JPEG", "MPO") and getattr(image, "is_animated", False):  # MPO adds only previews
        size, start, first = image.size, image.tell(), first.copy()
        if image.format == "TIFF":
            full = (page for page in ImageSequence.Iterator(image) if page.size == size)  # others are previews
            alike = [_upright(page).copy() if at < pages else page for at, page in enumerate(full)]
            count = len(alike)
            image.seek(start)
            if count == pages > 1 and len(first.getbands()) == 1 and first.mode != "P":
                return _from_samples([np.asarray(page)[..., None] for page in alike], count, False, 1, pages)
        else:
            count = image.n_frames  # type: ignore[attr-defined]
    is_deep = first.mode[0] in "IF"
    return Picture(np.asarray(first)[..., None] if is_deep else first, longest_side, count - 1)


def _upright(image: Image.Image) -> Image.Image:
    """The image turned as its EXIF tag says. Pillow's `exif_transpose` fails on a fault in any other tag."""
    image.load()  # which turns a TIFF, and removes its tag
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except IndexError:  # a tag without a value
        turn = None
    return image if turn is None else image.transpose(turn)


def _from_samples(first: list[np.ndarray], count: int, has_alpha: bool, orientation: int, pages: int) -> Picture:
    are_channels = count == pages == len(first) and first[0].shape[2] == 1
    samples = np.concatenate(first, 2) if are_channels else first[0]
    if orientation in _TURNS:
        samples = samples.swapaxes(0, 1) if orientation > 4 else samples
        samples = samples[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return _of_bands(samples, has_alpha)._replace(unused_pages=0 if are_channels else count - 1)


def _of_bands(samples: np.ndarray, has_alpha: bool) -> Picture:
    """The picture whose red, green and blue are the first three bands. Of two, the second is green and blue."""
    side = max(samples.shape[:2])
    if samples.dtype == np.uint8 and has_alpha:
        return Picture(Image.fromarray(samples), side)
    bands = samples.shape[2] - has_alpha
    pixels = samples[..., [0, 1, 1]] if bands == 2 else samples[..., : min(bands, 3)]
    if pixels.dtype == np.uint8:
        return Picture(Image.fromarray(pixels[..., 0] if bands == 1 else pixels), side, unused_bands=max(0, bands - 3))
    alpha = (samples[..., -1] / (np.iinfo(samples.dtype).max / 255)).round().astype(np.uint8) if has_alpha else None
    return Picture(pixels, side, unused_bands=max(0, bands - 3), alpha=alpha)


def _from_array(pixels: Any) -> Picture:
    """The picture in an array or tensor with its channels first, last or absent."""
    array = np.asarray(pixels)
    if array.ndim == 3 and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] > (4,) or not array.size or array.dtype.kind not in "fbiu":
        raise ValueError(f"an image is height × width × channels of numbers, not {np.shape(pixels)}")
    array = array.reshape(*array.shape[:2], -1)
    if array.dtype.kind in "fb":
        if array.shape[2] == 3 and array.min() < -1e-3:  # the model would then be wrong on every ordinary file
            raise ValueError("colours cannot be negative; leave out any normalisation")
        scaled = array * np.float32(255)
        if scaled.min() >= 0 and scaled.max() <= 255 and abs(scaled - scaled.round()).max() < 1e-3:
            array = scaled.round().astype(np.uint8)  # bytes that were divided by 255
    elif array.dtype == np.int64 and array.min() >= 0 and array.max() <= 255:  # as Python's numbers become
        array = array.astype(np.uint8)
    return _of_bands(array, has_alpha=array.shape[2] in (2, 4) and array.dtype == np.uint8)
