"""Accuracy figures from true and predicted labels."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from archloom.storage import Value

_Z = 1.96
_BINS = 10


class ClassFigures(Value):
    images: int
    recall: float | None  # None where the class has no image
    precision: float | None  # None where the class is never predicted
    mistaken_for: dict[str, int] = {}  # noqa: RUF012  # pydantic copies defaults


class Figures(Value):
    accuracy: float
    balanced_accuracy: float
    calibration_error: float | None = None
    images: int
    per_class: dict[str, ClassFigures]

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        share, count = self.accuracy, self.images
        centre, spread = (
            share + _Z**2 / (2 * count),
            _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * count)) / count),
        )
        return (centre - spread) / (1 + _Z**2 / count), (centre + spread) / (1 + _Z**2 / count)


def compare_labels(
    classes: Sequence[str], truths: Sequence[str], predictions: Sequence[str], confidences: Sequence[float]
) -> Figures:
    actual, predicted = Counter(truths), Counter(predictions)
    answers = {name: Counter[str]() for name in classes}
    for truth, prediction in zip(truths, predictions, strict=True):
        answers[truth][prediction] += 1
    correct = Counter({name: answers[name].pop(name, 0) for name in classes})
    return Figures(
        accuracy=correct.total() / len(truths),
        balanced_accuracy=sum(correct[name] / images for name, images in actual.items()) / len(actual),
        calibration_error=_calibration_error(np.equal(truths, predictions), np.asarray(confidences)),
        images=len(truths),
        per_class={
            name: ClassFigures(
                images=actual[name],
                recall=correct[name] / actual[name] if actual[name] else None,
                precision=correct[name] / predicted[name] if predicted[name] else None,
                mistaken_for=dict(answers[name].most_common()),
            )
            for name in classes
        },
    )


def _calibration_error(right: np.ndarray, confidences: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    bins = (confidences * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))
