import numpy as np
import pytest
from sklearn import metrics

from archloom.inference.metrics import compare_labels


def test_figures_match_scikit_learn():
    rng = np.random.default_rng(0)
    truths, predictions = (list(rng.choice(list("abc"), 200, p=[0.7, 0.2, 0.1])) for _ in range(2))
    figures = compare_labels(list("abcd"), truths, predictions)
    assert figures.accuracy == pytest.approx(metrics.accuracy_score(truths, predictions))
    assert figures.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truths, predictions))
    precisions = [figures.per_class[name].precision for name in "abc"]
    assert precisions == pytest.approx(metrics.precision_score(truths, predictions, average=None))
    assert figures.per_class["d"].recall is None
