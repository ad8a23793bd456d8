"""Choosing the black and the white level of images that have more than 8 bits."""

import math

import numpy as np

_MOST_SIDE = 256  # larger images are looked at in strides
_ODD_PIXELS, _FEWEST_ODD_PIXELS = 0.001, 2  # at either end of an image's values
_ODD_IMAGES = 0.01
_ENOUGH_OF_A_SCALE, _STEPS = 1 / 3, 16


def value_range(values: np.ndarray) -> tuple[float, float]:
    """An image's lowest and highest values, without hot and dead pixels or a value that marks missing data."""
    sample = values[:: 1 + len(values) // _MOST_SIDE, :: 1 + values.shape[1] // _MOST_SIDE].ravel()
    sample = np.sort(sample[np.isfinite(sample)])
    if not len(sample):
        return 0, 0
    inner = sample[sample.searchsorted(sample[0], "right") : sample.searchsorted(sample[-1])]
    for kept in (inner, sample):  # a flat image, or one of two or three tones, has nothing between its extremes
        odd = max(_FEWEST_ODD_PIXELS, int(_ODD_PIXELS * len(kept))) * values.shape[2]
        if len(kept) > 2 * odd and kept[odd] < kept[-1 - odd]:
            return float(kept[odd]), float(kept[-1 - odd])
    return (float(sample[len(sample) // 2]),) * 2


def choose_levels(lows: np.ndarray, highs: np.ndarray, floats: bool) -> tuple[float, float]:
    """From the ranges of the training images. The levels are round, so that a few more images rarely change them."""
    odd = max(int(_ODD_IMAGES * len(lows)), int(len(lows) >= 10))  # such as a frame that the sensor spoiled
    low, high = float(np.sort(lows)[odd]), float(np.sort(highs)[-1 - odd])
    top = 1 if floats and high <= 1 else max(255, 2 ** math.ceil(high).bit_length() - 1)
    if low >= 0 and (high - low >= _ENOUGH_OF_A_SCALE * top or high == low):
        return 0, top  # the scale of a sensor of so many bits, or the one from 0 to 1
    step = 2.0 ** math.floor(math.log2((high - low or 1) / _STEPS))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step
