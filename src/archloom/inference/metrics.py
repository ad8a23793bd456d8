"""Accuracy figures from true and predicted labels."""

from collections import Counter
from collections.abc import Sequence

from archloom.storage import Value


class ClassFigures(Value):
    images: int
    recall: float | None  # None where the class has no image
    precision: float | None  # None where the class is never predicted


class Figures(Value):
    accuracy: float
    balanced_accuracy: float
    images: int
    per_class: dict[str, ClassFigures]


def compare_labels(classes: Sequence[str], truths: Sequence[str], predictions: Sequence[str]) -> Figures:
    actual, predicted = Counter(truths), Counter(predictions)
    correct = Counter(truth for truth, prediction in zip(truths, predictions, strict=True) if truth == prediction)
    return Figures(
        accuracy=correct.total() / len(truths),
        balanced_accuracy=sum(correct[name] / images for name, images in actual.items()) / len(actual),
        images=len(truths),
        per_class={
            name: ClassFigures(
                images=actual[name],
                recall=correct[name] / actual[name] if actual[name] else None,
                precision=correct[name] / predicted[name] if predicted[name] else None,
            )
            for name in classes
        },
    )
