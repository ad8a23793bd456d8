"""What near-copies are found by: a small grey thumbnail of each image, and a fingerprint of that thumbnail.

The fingerprint is the fine pattern of peaks and dips in the thumbnail's amplitude spectrum. Shifting, flipping or
re-lighting an image leaves that pattern nearly as it is, while unrelated images have unrelated patterns.
"""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from PIL import Image

SIDE = 32  # of a thumbnail
_CYCLES = 10  # across the thumbnail; finer detail does not survive resizing
LENGTH = (_CYCLES + 1) ** 2
FINGERPRINT = np.dtype([("pattern", "i1", LENGTH), ("kind", "u1")])

_SCALE = 320  # a pattern has about this length, which keeps its values within a byte
_CHUNK = 256  # thumbnails whose intermediate arrays stay in the CPU's cache


class Kind(IntEnum):
    """What an image is like. Further down the list, different images look more alike, so copies must agree better."""

    SCENE = 0
    ALTERED_SCENE = 1  # only of a pair: a scene, and what it may become with a black border or a burnt-out sky
    RULED = 2  # mostly straight lines, such as a solar cell or a fabric
    OBJECT = 3  # on a plain background, such as a garment in a catalogue
    DIAGRAM = 4  # nearly empty, in two tones or of one repeating pattern, such as a digit or a circle


def thumbnail(image: Image.Image) -> bytes:
    return image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2).tobytes()


def stacked(thumbnails: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE)


def blurring(sigma: float, side: int = SIDE) -> np.ndarray:
    """A Gaussian blur along one axis, as a matrix."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(side), np.arange(side)) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # denormal numbers are slow
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def along_both_axes(matrix: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Each image with the matrix applied to its rows and its columns.

    It takes a small product for each image, as one large one would start threads that compete with the decoders.
    """
    return matrix @ (images @ np.ascontiguousarray(matrix.T))


SHADING, _SURROUNDINGS, _TREND = blurring(1.5), blurring(2), blurring(1, _CYCLES + 1)


def detail(images: np.ndarray, noise: float) -> np.ndarray:
    """The images without their shading, and with faint texture as strong as bold edges, down to `noise` grey levels."""
    edges = images - along_both_axes(SHADING, images)
    return edges / np.sqrt(along_both_axes(_SURROUNDINGS, edges * edges) + np.float32(noise**2))


def _waves() -> tuple[np.ndarray, np.ndarray]:
    """The Fourier transform's two matrices. They fade towards the borders, so that a shift changes little."""
    positions = np.arange(SIDE) - (SIDE - 1) / 2
    window = np.sin(np.pi / 2 * np.minimum((SIDE / 2 - abs(positions)) / 7, 1)) ** 2
    down = (np.exp(-2j * np.pi / SIDE * np.outer(DOWN, positions)) * window).astype(np.complex64)
    return down, np.ascontiguousarray(down[_CYCLES:].T).view(np.float32)


DOWN, ACROSS = np.arange(-_CYCLES, _CYCLES + 1), np.arange(_CYCLES + 1)  # the frequencies of a spectrum
_DOWN_WAVES, _ACROSS_WAVES = _waves()


def spectra(images: np.ndarray) -> np.ndarray:
    return _DOWN_WAVES @ (images @ _ACROSS_WAVES).view(np.complex64)


def fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    found = np.empty(len(thumbnails), FINGERPRINT)
    for first in range(0, len(thumbnails), _CHUNK):
        grey, chunk = thumbnails[first : first + _CHUNK], found[first : first + _CHUNK]
        details = detail(grey.astype(np.float32), noise=3)
        amplitudes = np.abs(spectra(details))
        amplitudes = amplitudes[:, _CYCLES:] + amplitudes[:, _CYCLES::-1]  # a flip swaps these two
        chunk["pattern"], chunk["kind"] = _pattern(amplitudes), _kinds(grey, details, amplitudes)
    return found


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine between patterns: about 0 for unrelated images, and 1 for copies."""
    return np.einsum("ij,ij->i", first.astype(np.float32), second.astype(np.float32)) / _SCALE**2


def chance_similarity(patterns: np.ndarray) -> np.ndarray:
    """For each pattern, the similarity that unrelated ones seldom exceed. It is higher for a smooth image."""
    squares = np.square(patterns, dtype=np.float32)
    values = squares.sum(1) ** 2 / (np.einsum("ij,ij->i", squares, squares) + 1)
    return np.minimum(3.6 / np.sqrt(values + 1e-3), 0.8)


def _pattern(amplitudes: np.ndarray) -> np.ndarray:
    trend = along_both_axes(_TREND, amplitudes)
    pattern = (amplitudes - trend) / (trend + trend.mean((1, 2), keepdims=True) + 1e-3)
    # Frames, rulings and rows of things would make whole rows and columns alike in unrelated images.
    pattern -= pattern.mean(1, keepdims=True)
    pattern -= pattern.mean(2, keepdims=True)
    pattern = pattern.reshape(-1, LENGTH)
    return (pattern * (_SCALE / (np.linalg.norm(pattern, axis=1, keepdims=True) + 1e-3))).round().clip(-127, 127)


def _kinds(grey: np.ndarray, details: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    pixels = grey.reshape(len(grey), -1)
    darkest, lightest = pixels.min(1, keepdims=True), pixels.max(1, keepdims=True)
    shade = (lightest - darkest) // 16 + 1
    ends = [(gap <= shade).sum(1, np.int16) / SIDE**2 for gap in (pixels - darkest, lightest - pixels)]
    background, opposite = np.maximum(*ends), np.minimum(*ends)
    is_bare = (background > 0.72) | ((background > 0.3) & (opposite > 0.3 * (1 - background)))

    power = np.square(amplitudes).reshape(len(grey), -1)
    is_periodic = power.sum(1) ** 2 < 4.5 * np.square(power).sum(1)  # in effect, so few frequencies carry the detail
    has_no_grain = (power < 1e-4 * power.max(1, keepdims=True)).mean(1) > 0.6

    mean = np.full(SIDE, 1 / SIDE, np.float32)
    in_lines = ((details @ mean) ** 2 + (mean @ details) ** 2).sum(1) * SIDE
    is_ruled = in_lines > 0.45 * np.einsum("ijk,ijk->i", details, details)
    cases = [is_bare | (is_periodic & has_no_grain), background > 0.3, is_ruled | is_periodic]
    return np.select(cases, [Kind.DIAGRAM, Kind.OBJECT, Kind.RULED], Kind.SCENE)
