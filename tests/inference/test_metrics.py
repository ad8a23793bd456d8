import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from archloom.inference.metrics import compare_labels


def test_figures_match_scikit_learn():
    rng = np.random.default_rng(0)
    truths, predictions = (list(rng.choice(list("abc"), 200, p=[0.7, 0.2, 0.1])) for _ in range(2))
    figures = compare_labels(list("abcd"), truths, predictions, [0.5] * 200)
    assert figures.accuracy == pytest.approx(metrics.accuracy_score(truths, predictions))
    assert figures.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(truths, predictions))
    precisions = [figures.per_class[name].precision for name in "abc"]
    assert precisions == pytest.approx(metrics.precision_score(truths, predictions, average=None))
    assert figures.per_class["d"].recall is None
    assert figures.per_class["a"].mistaken_for["c"] == metrics.confusion_matrix(truths, predictions)[0, 2]
    assert figures.interval == pytest.approx(
        binomtest(round(200 * figures.accuracy), 200).proportion_ci(method="wilson"), abs=1e-4
    )


def test_the_calibration_error_of_planted_confidences():
    truths, answers = ["a"] * 20, ["a"] * 6 + ["b"] * 4 + ["a"] * 10
    figures = compare_labels("ab", truths, answers, [0.85] * 10 + [0.95] * 10)
    assert figures.calibration_error == pytest.approx((0.25 + 0.05) / 2)
