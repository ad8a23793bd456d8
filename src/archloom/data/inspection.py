"""What is recorded about each image while it is decoded."""

from enum import IntEnum

import numpy as np

from archloom.data.fingerprints import thumbnail
from archloom.data.levels import choose_levels, value_range
from archloom.inference.images import PixelRule, between_levels, opaque
from archloom.inference.pictures import Picture
from archloom.storage import digest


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
        depth, (low, high) = Depth.FLOATS if pixels.dtype.kind == "f" else Depth.WHOLE_NUMBERS, value_range(pixels)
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
    black, white = choose_levels(deep["low"], deep["high"], floats)
    return rule.replace(black=float(black), white=float(white), levels_for="floats" if floats else "integers")
