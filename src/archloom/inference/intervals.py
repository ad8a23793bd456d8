"""95% intervals for a share of right answers, among images that may come in related groups."""

import math
from collections.abc import Sequence

import numpy as np

Interval = tuple[float, float]

_Z = 1.959964


def wilson(share: float, size: float) -> Interval:
    """Wilson's score interval for a share of `size` independent answers."""
    centre, scale = share + _Z**2 / (2 * size), 1 + _Z**2 / size
    spread = _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * size)) / size)
    return 0.0 if share == 0 else (centre - spread) / scale, 1.0 if share == 1 else (centre + spread) / scale


def effective_size(right: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> float:
    """How many independent answers would give as precise a weighted share: the count over the design effect.

    The variance is taken between groups. A few groups can agree by luck and so hide that others fail as a whole, so
    a wholly right and a wholly wrong group join the estimate. Without any mistake, a group counts as one answer.
    """
    weights = np.ones(len(right)) if weights is None else weights
    _, members = np.unique(groups, return_inverse=True)
    sizes, hits = np.bincount(members, weights), np.bincount(members, weights * right)
    total, if_independent, if_identical = sizes.sum(), np.square(weights).sum(), np.square(sizes).sum()
    if len(sizes) == 1:
        return 1.0
    pseudo = if_identical / total  # the size of a typical image's group
    sizes, hits = np.r_[sizes, pseudo, pseudo], np.r_[hits, pseudo, 0]
    share = hits.sum() / sizes.sum()
    likeness = np.square(hits - share * sizes).sum() / (share * (1 - share) * np.square(sizes).sum())
    is_uniform = right.all() or not right.any()
    return float(total**2 / np.clip(if_identical * (1 if is_uniform else likeness), if_independent, if_identical))


def mean_interval(shares: Sequence[float], intervals: Sequence[Interval], size: float) -> Interval:
    """The interval for a mean of shares, such as recalls, that is worth `size` independent answers.

    Wilson's interval is too narrow where one small class holds most of the doubt, and the classes' own margins, added
    in squares, are too narrow where all are tiny. Each end is the wider of the two.
    """
    mean = sum(shares) / len(shares)
    below, above = np.linalg.norm(np.array(intervals) - np.array(shares)[:, None], axis=0) / len(shares)
    low, high = wilson(mean, size)
    return max(0.0, min(low, float(mean - below))), min(1.0, max(high, float(mean + above)))
