"""Whether two thumbnails show one picture: they are laid over each other, and then compared."""

from typing import NamedTuple

import numpy as np

from archloom.data.fingerprints import ACROSS, DOWN, SHADING, SIDE, Kind, along_both_axes, blurring, detail, spectra

_SOFTENING = blurring(0.6)  # so that sampling between pixels loses little
_SHIFTS = np.arange(-4.5, 5, 0.5, dtype=np.float32)  # in a thumbnail's pixels
_DOWN_SHIFTS = np.exp(2j * np.pi / SIDE * np.outer(_SHIFTS, DOWN)).astype(np.complex64)
_ACROSS_SHIFTS = np.exp(-2j * np.pi / SIDE * np.outer(_SHIFTS, ACROSS)).astype(np.complex64).view(np.float32).T.copy()
_BAND = (np.hypot(DOWN[:, None], ACROSS) >= 2).astype(np.float32)
_GRID = np.indices((SIDE, SIDE), np.float32).reshape(2, -1)
_AFFINE = np.stack([np.ones_like(_GRID[0]), *(2 * _GRID / (SIDE - 1) - 1)])
_REFINEMENTS = 3


class Agreement(NamedTuple):
    """One value for each pair of thumbnails."""

    fine: np.ndarray  # correlation of the whitened spectra, which shared outlines cannot raise far
    bold: np.ndarray  # correlation of the local detail
    shading: np.ndarray  # the typical difference in brightness that no change of exposure explains, in grey levels
    contrast: np.ndarray  # the flatter thumbnail's standard deviation, to compare `shading` with
    motion: np.ndarray  # how far one had to be moved, in a thumbnail's pixels


def are_near_copies(first: np.ndarray, second: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Whether each pair of thumbnails shows one picture, by the thresholds for its `Kind`."""
    first, second = (along_both_axes(_SOFTENING, each.astype(np.float32)) for each in (first, second))
    found = _are_alike_as_they_lie(first, second)
    if len(open_ := np.flatnonzero(~found & (kinds != Kind.DIAGRAM))):  # moved or re-lit, a circle is another circle
        details = detail(first[open_], noise=2)
        peak, flipped, shift = _best_overlay(details, second[open_])
        if (near := peak > np.where(kinds[open_] == Kind.SCENE, 0.45, 0.8)).any():
            agreement = _agreement(first[open_[near]], details[near], flipped[near], shift[near])
            found[open_[near]] = _is_enough(agreement, kinds[open_[near]])
    return found


def _is_enough(each: Agreement, kinds: np.ndarray) -> np.ndarray:
    """Whether each pair agrees well enough for its kind.

    The thresholds lie between altered copies and the closest pairs of distinct images; see docs/benchmarks.md.
    """
    has_moved = each.motion > 0.5
    # Something may have moved within a scene. Before a fixed camera that could be the very thing to classify.
    is_sharp_scene = (each.fine > np.where(has_moved, 0.65, 0.8)) & (each.bold > 0.75)
    is_soft_scene = (each.fine > 0.5) & (each.bold > 0.87) & (each.shading < 0.1 * each.contrast)
    is_altered_scene = (each.fine > 0.82) & (each.bold > 0.72)
    is_object = (each.fine > 0.94) & (each.bold > 0.95)
    # Parts from one mould or ingot share even their grain, and differ only in their shading.
    is_ruled = (each.fine > 0.9) & (each.bold > 0.85) & (has_moved | (each.shading < 0.25 + 0.002 * each.contrast))
    return np.choose(kinds, [is_sharp_scene | is_soft_scene, is_altered_scene, is_ruled, is_object])


def _are_alike_as_they_lie(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each pair matches without alignment, as after re-saving, resizing or flipping. Blank images never do."""
    gaps = [first - each for each in (second, second[:, :, ::-1], second[:, ::-1], second[:, ::-1, ::-1])]
    squares = np.min([np.einsum("ijk,ijk->i", gap, gap) for gap in gaps], 0) / SIDE**2
    return np.sqrt(squares) < np.minimum(0.04 * first.std((1, 2)), 2)


def _whitened(details: np.ndarray, floor: float) -> np.ndarray:
    """Spectra of length 1 in which every frequency counts alike, unless it is weaker than `floor` times the mean."""
    spectrum = spectra(details)
    amplitudes = np.abs(spectrum)
    weights = _BAND / (amplitudes + floor * amplitudes.mean((1, 2), keepdims=True) + 1e-3)
    return spectrum * (weights / (np.linalg.norm(amplitudes * weights, axis=(1, 2), keepdims=True) + 1e-6))


def _best_overlay(details: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best of the four flips by phase correlation: its peak, the second thumbnails flipped, and their shifts."""
    own, other = _whitened(details, 0.7).conj(), _whitened(detail(second, noise=2), 0.7)
    flips = np.stack([other, other[:, ::-1].conj(), other[:, ::-1], other.conj()], 1)
    down = _DOWN_SHIFTS @ (flips * own[:, None])
    correlations = (down.view(np.float32) @ _ACROSS_SHIFTS).reshape(len(own), -1)
    flip, *shift = np.unravel_index(correlations.argmax(1), (4, len(_SHIFTS), len(_SHIFTS)))
    second = np.where(flip[:, None, None] & 1, second[:, :, ::-1], second)
    second = np.where(flip[:, None, None] & 2, second[:, ::-1], second)
    return correlations.max(1), second, _SHIFTS[np.stack(shift, 1)]


def _warped(images: np.ndarray, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's pixels in a row after an affine motion, and which of them come from inside it."""
    y, x = (motion @ _AFFINE + _GRID).swapaxes(0, 1)
    inside_y, inside_x = y.clip(0, SIDE - 1.001), x.clip(0, SIDE - 1.001)
    top, left, flat = np.floor(inside_y), np.floor(inside_x), images.ravel()
    at = (top * SIDE + left).astype(np.intp) + SIDE**2 * np.arange(len(images))[:, None]
    corners, right = [flat[offset:].take(at) for offset in (0, 1, SIDE, SIDE + 1)], inside_x - left
    above, below = (start + (end - start) * right for start, end in (corners[:2], corners[2:]))
    return above + (below - above) * (inside_y - top), abs(y - inside_y) + abs(x - inside_x) < 0.5


def _refined(details: np.ndarray, other: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The affine motion that lays `other` over `details`, by Lucas and Kanade's method."""
    motion = np.zeros((len(shift), 2, 3), np.float32)
    motion[..., 0] = shift
    slopes = np.concatenate([each.reshape(-1, 1, SIDE**2) * _AFFINE for each in np.gradient(details, axis=(1, 2))], 1)
    inverse = np.linalg.inv(slopes @ slopes.mT + np.eye(6, dtype=np.float32))
    for _ in range(_REFINEMENTS):
        moved, inside = _warped(other, motion)
        error = (details.reshape(moved.shape) - moved) * inside
        motion += 0.8 * (inverse @ (slopes @ error[..., None])).reshape(motion.shape)
    return motion


def _unexplained(first: np.ndarray, second: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The residual of `first` after a robust fit of a cubic tone curve on `second`."""
    tone = (second - second.mean(1, keepdims=True)) / (second.std(1, keepdims=True) + 1e-3)
    powers, weights = np.stack([np.ones_like(tone), tone, tone * tone, tone * tone * tone], 1), inside
    for _ in range(3):
        weighted = powers * weights[:, None]
        curve = np.linalg.solve(weighted @ powers.mT + 0.01 * np.eye(4), weighted @ first[..., None])
        left = (first - (curve.mT.astype(np.float32) @ powers)[:, 0]) * inside
        weights = inside / (1 + (left / (abs(left).mean(1, keepdims=True) + 0.5)) ** 2)
    return left


def _agreement(first: np.ndarray, details: np.ndarray, second: np.ndarray, shift: np.ndarray) -> Agreement:
    motion = _refined(details, detail(second, noise=2), shift)
    # Each goes half the way, so that sampling blurs both alike.
    (one, inside), (other, also_inside) = _warped(first, -motion / 2), _warped(second, motion / 2)
    inside = (inside & also_inside).astype(np.float32)
    is_flatter = one.std(1, keepdims=True) < other.std(1, keepdims=True)
    one, other = np.where(is_flatter, one, other), np.where(is_flatter, other, one)
    shading = abs(along_both_axes(SHADING, _unexplained(one, other, inside).reshape(first.shape)))[:, ::2, ::2]
    a, b = (detail(each.reshape(first.shape), noise=1.5) * inside.reshape(first.shape) for each in (one, other))
    return Agreement(
        fine=(_whitened(a, 0.2) * _whitened(b, 0.2).conj()).real.sum((1, 2)),
        bold=(a * b).sum((1, 2)) / np.sqrt((a * a).sum((1, 2)) * (b * b).sum((1, 2)) + 1e-6),
        shading=np.median(shading, (1, 2)),
        contrast=one.std(1),
        motion=abs(motion).max((1, 2)),
    )
