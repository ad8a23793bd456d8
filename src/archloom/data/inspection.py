"""What is recorded about each image while it is decoded, and the black and white levels that follow from it."""

import math
from enum import IntEnum

import numpy as np

from archloom.data.fingerprints import thumbnail
from archloom.inference.images import PixelRule, between_levels, opaque
from archloom.inference.pictures import Picture
from archloom.storage import digest

_ODD_IMAGES = 0.01
_MARGIN = 0.05  # of the range, for fine detail that reaches further than any patch
_ENOUGH_OF_A_SCALE, _STEPS = 1 / 3, 16


class Depth(IntEnum):
    BYTES = 0
    WHOLE_NUMBERS = 1
    FLOATS = 2


RECORD = np.dtype(
    [
        ("key", "<u8"),  # of the file in the cache
        ("file_digest", "S20"),
        ("file_bytes", "<u4"),
        ("pixel_digest", "S20"),
        ("longest_side", "<u4"),
        ("has_unused_pages", "?"),
        ("has_unused_bands", "?"),
        ("is_transparent", "?"),
        ("depth", "u1"),
        ("low", "<f8"),
        ("high", "<f8"),
    ]
)


def inspect(content: bytes, picture: Picture, key: int = 0) -> tuple[tuple[object, ...], bytes]:
    """The image's record and thumbnail. The split follows them, so they depend on no other image and no setting."""
    pixels, depth, low, high = picture.pixels, Depth.BYTES, 0.0, 255.0
    if isinstance(pixels, np.ndarray):
        depth, (low, high) = Depth.FLOATS if pixels.dtype.kind == "f" else Depth.WHOLE_NUMBERS, _value_range(pixels)
        image, values = between_levels(pixels, low, high if high > low else low + 1), pixels.tobytes()
        is_transparent = picture.alpha is not None and picture.alpha.min() < 255
    else:
        image = opaque(pixels, light_over_black=True)
        values = image.tobytes()
        is_transparent = pixels.has_transparency_data and pixels.convert("RGBA").getchannel("A").getextrema()[0] != 255
    file = key, digest(content), min(len(content), 2**32 - 1)
    unused = picture.unused_pages > 0, picture.unused_bands > 0
    return (*file, digest(values), picture.longest_side, *unused, is_transparent, depth, low, high), thumbnail(image)


def with_levels(rule: PixelRule, records: np.ndarray) -> PixelRule:
    """The rule with the levels that suit these images. Of deep images of two types, the commoner decides."""
    counts = np.bincount(records["depth"], minlength=len(Depth))
    if not counts[Depth.WHOLE_NUMBERS :].any():
        return PixelRule(pages=rule.pages, light_over_black=rule.light_over_black)
    floats = bool(counts[Depth.FLOATS] > counts[Depth.WHOLE_NUMBERS])
    deep = records[records["depth"] == (Depth.FLOATS if floats else Depth.WHOLE_NUMBERS)]
    black, white = _choose_levels(deep["low"], deep["high"], floats)
    return rule.replace(black=float(black), white=float(white), levels_for="floats" if floats else "integers")


def _value_range(values: np.ndarray) -> tuple[float, float]:
    """An image's lowest and highest value over whole patches of 2×2 pixels, which ignores hot and dead pixels.

    The very lowest and highest values are left out, as they may mark missing data.
    """
    numbers = values.astype(np.result_type(values, np.float32))
    numbers[~np.isfinite(numbers)] = np.nan
    low, high = np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)
    # An image of a few tones has nothing between its extremes.
    for kept in (np.where((numbers == low) | (numbers == high), np.nan, numbers), numbers):
        darkest = np.fmin.reduce(_over_patches(np.maximum, kept), None, initial=np.inf)
        lightest = np.fmax.reduce(_over_patches(np.minimum, kept), None, initial=-np.inf)
        if darkest < lightest:
            return float(darkest), float(lightest)
    usual = 0 if np.isnan(low) else float(np.nanmedian(numbers))
    return usual, usual


def _over_patches(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    rows = combine(values[1:], values[:-1])
    return combine(rows[:, 1:], rows[:, :-1])


def _choose_levels(lows: np.ndarray, highs: np.ndarray, floats: bool) -> tuple[float, float]:
    """Black and white for images with these ranges. They are rounded, so that a few more images rarely change them."""
    odd = max(int(_ODD_IMAGES * len(lows)), int(len(lows) >= 10))  # such as a frame that the sensor spoiled
    low, high = float(np.sort(lows)[odd]), float(np.sort(highs)[-1 - odd])
    top = 1 if floats and high <= 1 else max(255, 2 ** math.ceil(high).bit_length() - 1)
    if low >= 0 and (high - low >= _ENOUGH_OF_A_SCALE * top or high == low):
        return 0, top  # the scale of a sensor of so many bits, or the one from 0 to 1
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    step = 2.0 ** math.floor(math.log2((high - low or 1) / _STEPS))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step
