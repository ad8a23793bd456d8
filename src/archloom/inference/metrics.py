"""Accuracy figures from true and predicted labels, with 95% intervals that allow for groups of related images."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter, model_validator

from archloom.inference.headline import warnings_about
from archloom.storage import Value

type Interval = tuple[float, float]

_Z = 1.959964  # standard deviations to either side that hold 95% of a normal distribution
_BINS = 10
_RARE_SHARE = 0.25  # of the largest class's images
_FAILING_RECALL, _FAILING_GAP = 0.5, 0.1


class ClassFigures(Value):
    images: int
    recall: float | None  # None where the class has no image
    precision: float | None  # None where the class is never predicted
    mistaken_for: dict[str, int]
    correct: int
    interval: Interval | None  # of the recall
    rare: bool
    failing: bool


class Baseline(Value):
    """What always answering with the largest class among the scored images gets."""

    label: str
    accuracy: float


class KnownClasses(Value):
    """The accuracy on those images whose class the model has."""

    images: int
    accuracy: float
    interval: Interval


class _ClassIn04(BaseModel):
    images: int
    mistaken_for: dict[str, int]


class Figures(Value):
    """How well a model answered, and how far that can be trusted. Intervals are at 95%."""

    accuracy: float
    balanced_accuracy: float
    calibration_error: float
    images: int
    per_class: dict[str, ClassFigures]  # the model's classes, then the unknown ones
    interval: Interval
    balanced_interval: Interval
    baseline: Baseline
    chance: float  # the balanced accuracy of guessing among the classes that have images
    beats_baseline: bool  # whether the whole interval lies above it
    beats_chance: bool  # the same for the balanced accuracy
    groups: int  # of related images; as many as the images if all are independent
    effective_images: float  # how many independent images would give the same interval
    unknown_classes: list[str]  # true labels that the model lacks
    known: KnownClasses | None  # only if some images, but not all, are of unknown classes
    warnings: list[str]

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """0.4.0 stored no intervals. Its counts give the answers back, and its images count as independent."""
        if not isinstance(stored, dict) or "interval" in stored:
            return stored
        classes = TypeAdapter(dict[str, _ClassIn04]).validate_python(stored.get("per_class"))
        truths, answers = list[str](), list[str]()
        for name, each in classes.items():
            wrong = list(Counter(each.mistaken_for).elements())
            truths += [name] * each.images
            answers += wrong + [name] * (each.images - len(wrong))
        figures = compare_labels(list(classes), truths, answers, [0] * len(truths))
        return dict(figures) | {name: value for name, value in stored.items() if name != "per_class"}


def compare_labels(
    classes: Sequence[str],
    truths: Sequence[str],
    predictions: Sequence[str],
    confidences: Sequence[float],
    clusters: Sequence[Hashable] | None = None,
) -> Figures:
    """The figures for a model with these classes. A true label that is not among them counts as an error.

    `clusters` has one value an image. Images with equal values are related, which widens the intervals.
    """
    actual, predicted, answers = Counter(truths), Counter(predictions), defaultdict[str, Counter[str]](Counter)
    for truth, prediction in zip(truths, predictions, strict=True):
        answers[truth][prediction] += 1
    unknown = sorted(actual.keys() - set(classes))
    numbers = {name: number for number, name in enumerate([*classes, *unknown])}
    labels = np.array([numbers[truth] for truth in truths], int)
    right = np.array([truth == prediction for truth, prediction in zip(truths, predictions, strict=True)])
    seen: dict[Hashable, int] = {}
    related = range(len(truths)) if clusters is None else clusters
    groups = np.array([seen.setdefault(cluster, len(seen)) for cluster, _ in zip(related, truths, strict=True)])
    sizes = np.bincount(labels, minlength=len(numbers))
    largest = max(actual.values())
    accuracy, size = float(right.mean()), effective_size(right, groups)

    def of_class(name: str, members: np.ndarray) -> ClassFigures:
        correct, images = answers[name].pop(name, 0), actual[name]
        recall = correct / images if images else 0
        interval = wilson(recall, effective_size(right[members], groups[members])) if images else None
        is_far_behind = interval is not None and recall <= accuracy - _FAILING_GAP and interval[1] < accuracy
        return ClassFigures(
            images=images,
            recall=recall if images else None,
            precision=correct / predicted[name] if predicted[name] else None,
            mistaken_for=dict(answers[name].most_common()),
            correct=correct,
            interval=interval,
            rare=0 < images <= _RARE_SHARE * largest,
            failing=images > 0 and (recall < _FAILING_RECALL or is_far_behind),
        )

    members = np.split(np.argsort(labels), sizes.cumsum()[:-1])
    per_class = {name: of_class(name, at) for name, at in zip(numbers, members, strict=True)}
    recalls = [each.recall for each in per_class.values() if each.recall is not None]
    intervals = [each.interval for each in per_class.values() if each.interval]
    interval = wilson(accuracy, size)
    balanced = _mean_interval(recalls, intervals, effective_size(right, groups, 1 / sizes[labels]))
    baseline = Baseline(label=list(numbers)[sizes.argmax()], accuracy=largest / len(truths))
    is_known = labels < len(numbers) - len(unknown)
    figures = Figures(
        accuracy=accuracy,
        balanced_accuracy=sum(recalls) / len(recalls),
        calibration_error=_calibration_error(right, np.asarray(confidences)),
        images=len(truths),
        per_class=per_class,
        interval=interval,
        balanced_interval=balanced,
        baseline=baseline,
        chance=1 / len(recalls),
        beats_baseline=interval[0] > baseline.accuracy,
        beats_chance=balanced[0] > 1 / len(recalls),
        groups=len(seen),
        effective_images=round(size, 1),
        unknown_classes=unknown,
        known=_known_classes(right[is_known], groups[is_known]) if unknown and is_known.any() else None,
        warnings=[],
    )
    return figures.replace(warnings=warnings_about(figures))


def _known_classes(right: np.ndarray, groups: np.ndarray) -> KnownClasses:
    accuracy = float(right.mean())
    return KnownClasses(images=len(right), accuracy=accuracy, interval=wilson(accuracy, effective_size(right, groups)))


def _calibration_error(right: np.ndarray, confidences: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))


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


def _mean_interval(shares: Sequence[float], intervals: Sequence[Interval], size: float) -> Interval:
    """The interval for a mean of shares, such as recalls, that is worth `size` independent answers.

    Wilson's interval is too narrow where one small class holds most of the doubt, and the classes' own margins, added
    in squares, are too narrow where all are tiny. Each end is the wider of the two.
    """
    mean = sum(shares) / len(shares)
    below, above = np.linalg.norm(np.array(intervals) - np.array(shares)[:, None], axis=0) / len(shares)
    low, high = wilson(mean, size)
    return max(0.0, min(low, float(mean - below))), min(1.0, max(high, float(mean + above)))
