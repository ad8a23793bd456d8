"""Choosing the black and the white level of images that have more than 8 bits."""

import math

import numpy as np

_ODD_IMAGES = 0.01
_MARGIN = 0.05  # of the range, for fine detail that reaches further than any patch
_ENOUGH_OF_A_SCALE, _STEPS = 1 / 3, 16


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value that a whole patch of 2×2 pixels reaches, as no hot or dead pixel or line does.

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


def choose_levels(lows: np.ndarray, highs: np.ndarray, floats: bool) -> tuple[float, float]:
    """From the ranges of the training images. The levels are round, so that a few more images rarely change them."""
    odd = max(int(_ODD_IMAGES * len(lows)), int(len(lows) >= 10))  # such as a frame that the sensor spoiled
    low, high = float(np.sort(lows)[odd]), float(np.sort(highs)[-1 - odd])
    top = 1 if floats and high <= 1 else max(255, 2 ** math.ceil(high).bit_length() - 1)
    if low >= 0 and (high - low >= _ENOUGH_OF_A_SCALE * top or high == low):
        return 0, top  # the scale of a sensor of so many bits, or the one from 0 to 1
    low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
    step = 2.0 ** math.floor(math.log2((high - low or 1) / _STEPS))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step
