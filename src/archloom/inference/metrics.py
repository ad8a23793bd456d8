"""Accuracy figures from true and predicted labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import model_validator

from archloom.inference.headline import warnings_about
from archloom.inference.intervals import Interval, effective_size, mean_interval, wilson
from archloom.storage import Value

_BINS = 10
_RARE_SHARE = 0.25  # of the largest class's images
_FAILING_RECALL, _FAILING_GAP = 0.5, 0.1


class _ClassCounts(Value):
    images: int
    recall: float | None  # None where the class has no image
    precision: float | None  # None where the class is never predicted
    mistaken_for: dict[str, int] = {}  # noqa: RUF012  # pydantic copies defaults


class ClassFigures(_ClassCounts):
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


class _Counts(Value):
    """All that was stored up to 0.4."""

    accuracy: float
    balanced_accuracy: float
    calibration_error: float | None = None
    images: int
    per_class: Mapping[str, _ClassCounts]


class Figures(_Counts):
    """How well a model answered, and how far that can be trusted. Intervals are at 95%."""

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
        """Up to 0.4, only the counts were stored, and all images were taken as independent."""
        if not isinstance(stored, dict) or "interval" in stored:
            return stored
        counts = _Counts.model_validate(stored)
        classes = counts.per_class.values()
        labels = np.repeat(np.arange(len(classes)), [each.images for each in classes])
        right = np.concatenate([np.arange(each.images) < round(each.images * (each.recall or 0)) for each in classes])
        return dict(_judge(counts, labels, right, np.arange(len(labels)), unknown=()))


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
    correct = Counter({name: answers[name].pop(name, 0) for name in numbers})
    right = np.array([truth == prediction for truth, prediction in zip(truths, predictions, strict=True)])
    counts = _Counts(
        accuracy=correct.total() / len(truths),
        balanced_accuracy=sum(correct[name] / images for name, images in actual.items()) / len(actual),
        calibration_error=_calibration_error(right, np.asarray(confidences)),
        images=len(truths),
        per_class={
            name: _ClassCounts(
                images=actual[name],
                recall=correct[name] / actual[name] if actual[name] else None,
                precision=correct[name] / predicted[name] if predicted[name] else None,
                mistaken_for=dict(answers[name].most_common()),
            )
            for name in numbers
        },
    )
    seen: dict[Hashable, int] = {}
    related = range(len(truths)) if clusters is None else clusters
    groups = [seen.setdefault(cluster, len(seen)) for cluster, _ in zip(related, truths, strict=True)]
    return _judge(counts, np.array([numbers[truth] for truth in truths]), right, np.array(groups), unknown)


def _judge(
    counts: _Counts, labels: np.ndarray, right: np.ndarray, groups: np.ndarray, unknown: Collection[str]
) -> Figures:
    """The counts with their intervals and verdicts. `labels` are positions in `counts.per_class`."""
    sizes = np.bincount(labels, minlength=len(counts.per_class))
    members = np.split(np.argsort(labels), sizes.cumsum()[:-1])
    per_class = {
        name: _judge_class(each, right[at], groups[at], counts.accuracy, int(sizes.max()))
        for (name, each), at in zip(counts.per_class.items(), members, strict=True)
    }
    recalls = [each.recall for each in per_class.values() if each.recall is not None]
    intervals = [each.interval for each in per_class.values() if each.interval]
    balanced = mean_interval(recalls, intervals, effective_size(right, groups, 1 / sizes[labels]))
    size = effective_size(right, groups)
    interval = wilson(counts.accuracy, size)
    baseline = Baseline(label=list(per_class)[sizes.argmax()], accuracy=sizes.max() / counts.images)
    is_known = labels < len(per_class) - len(unknown)
    figures = Figures(
        **counts.model_dump(exclude={"per_class"}),
        per_class=per_class,
        interval=interval,
        balanced_interval=balanced,
        baseline=baseline,
        chance=1 / len(recalls),
        beats_baseline=interval[0] > baseline.accuracy,
        beats_chance=balanced[0] > 1 / len(recalls),
        groups=len(np.unique(groups)),
        effective_images=round(size, 1),
        unknown_classes=list(unknown),
        known=_known_classes(right[is_known], groups[is_known]) if unknown and is_known.any() else None,
        warnings=[],
    )
    return figures.replace(warnings=warnings_about(figures))


def _judge_class(
    counts: _ClassCounts, right: np.ndarray, groups: np.ndarray, accuracy: float, largest: int
) -> ClassFigures:
    if (recall := counts.recall) is None:
        return ClassFigures(**dict(counts), correct=0, interval=None, rare=False, failing=False)
    interval = wilson(recall, effective_size(right, groups))
    is_far_behind = recall <= accuracy - _FAILING_GAP and interval[1] < accuracy
    return ClassFigures(
        **dict(counts),
        correct=int(right.sum()),
        interval=interval,
        rare=bool(counts.images <= _RARE_SHARE * largest),
        failing=recall < _FAILING_RECALL or is_far_behind,
    )


def _known_classes(right: np.ndarray, groups: np.ndarray) -> KnownClasses:
    accuracy = float(right.mean())
    return KnownClasses(images=len(right), accuracy=accuracy, interval=wilson(accuracy, effective_size(right, groups)))


def _calibration_error(right: np.ndarray, confidences: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))
