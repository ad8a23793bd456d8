import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.dummy import DummyClassifier

from archloom.inference.headline import comparisons, percent
from archloom.inference.metrics import Figures, compare_labels, effective_size, wilson
from archloom.records.result import Result
from tests.fixtures.release_0_4 import stored_run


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


def scored(classes, *rows, clusters=None):
    """Each row is a true class, an answer and how many images have both."""
    truths, answers = zip(*(row[:2] for row in rows for _ in range(row[2])), strict=True)
    return compare_labels(classes, truths, answers, [0.9] * len(truths), clusters)


def scipy_interval(right, images):
    return pytest.approx(tuple(binomtest(right, images).proportion_ci(method="wilson")), abs=1e-6)


def test_a_model_that_ignores_the_rare_class_is_no_better_than_guessing():
    figures = scored(["ok", "defect"], ("ok", "ok", 296), ("defect", "ok", 4))
    truths = ["ok"] * 296 + ["defect"] * 4
    dummy = DummyClassifier().fit(truths, truths).score(truths, truths)
    assert (figures.baseline.label, figures.baseline.accuracy) == ("ok", pytest.approx(dummy))
    assert (figures.beats_baseline, figures.beats_chance) == (False, False)
    assert figures.per_class["defect"].interval == scipy_interval(0, 4)
    assert figures.warnings == [
        "On these images the model is no better than always answering 'ok' or than chance.",
        "The class 'defect' is rare and failing: 0 of 4 right, recall 0.0% (0.0% to 49.0%); it is never the answer.",
    ]


def test_a_perfect_score_on_three_defects_proves_little():
    figures = scored(["ok", "defect"], ("ok", "ok", 45), ("defect", "defect", 3))
    assert figures.per_class["defect"].interval == scipy_interval(3, 3)
    assert "could be luck" in figures.warnings[0]
    assert "'defect' is rare: 3 of 3 right, recall 100.0% (43.9% to 100.0%)" in figures.warnings[1]


def test_a_good_model_gets_no_warning_until_one_class_falls_behind():
    rows = [(name, answer, count) for name in "abc" for answer, count in ((name, 95), ("d", 5))]
    assert scored("abcd", *rows, ("d", "d", 90), ("d", "a", 10)).warnings == []
    (warning,) = scored("abcd", *rows, ("d", "d", 65), ("d", "a", 35)).warnings
    assert "'d' is failing: 65 of 100 right" in warning


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.95, 0.05], [0.05] * 20])
def test_noise_is_seldom_taken_for_skill(shares):
    rng, classes = np.random.default_rng(0), list(map(str, range(len(shares))))
    tries = [compare_labels(classes, *rng.choice(classes, (2, 120), p=shares).tolist(), [1] * 120) for _ in range(150)]
    assert np.mean([each.beats_baseline for each in tries]) <= 0.05
    assert np.mean([each.beats_chance for each in tries]) <= 0.05
    assert all("chance" in " ".join(each.warnings) for each in tries if each.chance < 1 and not each.beats_chance)


def test_a_thousand_classes_take_a_few_lines():
    classes = [f"c{number}" for number in range(1200)]
    figures = scored(classes, *((name, name if at < 400 else "c0", 2) for at, name in enumerate(classes[:1000])))
    assert (figures.chance, figures.beats_chance, len(figures.warnings)) == (1 / 1000, True, 7)
    assert figures.warnings[-2] == "In 595 more rare or failing classes, 0 of 1,190 are right."
    assert "'c1004' and 195 more" in figures.warnings[-1]


def test_images_of_one_class_show_nothing():
    figures = scored("ab", ("a", "a", 500))
    assert (figures.beats_baseline, figures.beats_chance, figures.per_class["b"].interval) == (False, False, None)
    assert "of one class" in figures.warnings[0]
    assert "no image of 'b'" in figures.warnings[1]


def test_images_of_an_unknown_class_are_errors():
    figures = scored("ab", ("a", "a", 40), ("b", "b", 30), ("b", "a", 10), ("new", "a", 20))
    assert (figures.accuracy, figures.unknown_classes) == (0.7, ["new"])
    assert (figures.known.accuracy, figures.known.interval) == (70 / 80, scipy_interval(70, 80))
    assert (figures.per_class["a"].precision, figures.balanced_accuracy) == pytest.approx((40 / 70, 1.75 / 3))
    assert figures.warnings == ["The model has no class for 'new', which makes 20 errors."]
    assert "80 images of classes that the model knows, the accuracy is 87.50%" in comparisons(figures)[-1]
    assert scored("ab", ("x", "a", 3), ("y", "b", 2)).known is None


def test_frames_of_a_few_clips_count_as_the_clips():
    rows = ("a", "a", 150), ("b", "b", 100)
    figures = scored("ab", *rows, clusters=[("clip", frame // 50) for frame in range(250)])
    assert (figures.interval, figures.per_class["b"].interval) == (scipy_interval(5, 5), scipy_interval(2, 2))
    assert (figures.groups, figures.beats_baseline, scored("ab", *rows).beats_baseline) == (5, False, True)
    assert "5 independent groups" in comparisons(figures)[-1]
    assert scored("ab", *rows, clusters=range(250)) == scored("ab", *rows)


@pytest.mark.parametrize(
    ("groups", "accuracy", "correlation"), [(6, 0.7, 0.9), (12, 0.95, 0.5), (40, 0.8, 0.3), (150, 0.9, 0.6)]
)
def test_intervals_cover_the_truth_among_related_images(groups, accuracy, correlation):
    """Each group has one class and an accuracy of its own, drawn around the planted one."""
    rng, covered, scale = np.random.default_rng(0), [], 1 / correlation - 1
    for _ in range(200):
        clusters = np.repeat(np.arange(groups), rng.geometric(1 / 12, groups))
        right = rng.random(len(clusters)) < rng.beta(accuracy * scale, (1 - accuracy) * scale, groups)[clusters]
        truths = clusters % 3 == 0
        labels = np.array(["a", "b"])[np.array([truths, truths == right], int)].tolist()
        figures = compare_labels("ab", *labels, np.ones(len(right)), clusters.tolist())
        naive = wilson(figures.accuracy, len(right))
        intervals = naive, figures.interval, figures.balanced_interval, figures.per_class["b"].interval
        covered.append([low <= accuracy <= high for low, high in intervals])
    naive, *ours = np.mean(covered, 0)
    assert naive < 0.8 < 0.92 <= min(ours)


def test_many_groups_of_unrelated_answers_lose_little():
    right = np.random.default_rng(0).random(5000) < 0.8
    assert effective_size(right, np.arange(5000) // 5) > 4000


def test_a_result_of_0_4_gets_its_figures_from_its_counts():
    figures = scored("abc", ("a", "a", 90), ("a", "b", 7), ("b", "b", 1), ("b", "a", 2))
    kept = {"__all__": {"images", "recall", "precision", "mistaken_for"}}
    old = dict.fromkeys(["accuracy", "balanced_accuracy", "calibration_error", "images"], True) | {"per_class": kept}
    assert Figures.model_validate_json(figures.model_dump_json(include=old)) == figures
    assert Figures.model_validate_json(figures.model_dump_json()) == figures
    stored = Result.read(stored_run("assembly") / "result.json").test
    assert (stored.interval, stored.baseline.accuracy) == (scipy_interval(24, 27), 1 / 3)


def test_rounding_hides_no_mistake():
    assert [percent(share) for share in (1, 0.9996, 0.5, 0.0001, 0)] == ["100.0%", "99.96%", "50.0%", "0.01%", "0.0%"]
