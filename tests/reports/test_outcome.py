"""The figures of a run's outcome, as they are laid out."""

from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from archloom.records.result import Result
from archloom.reports import outcome
from tests.fixtures.release_0_4 import stored_run
from tests.reports.test_results import STORED, finalist


@pytest.mark.parametrize("accuracies", [[1] * 8, [0] * 8, [0.2, 0.5, 0.5, 0.51, 0.98, 0.99, 1, 1]])
def test_axes_stay_within_100_percent_and_labels_apart(accuracies, monkeypatch):
    field = [finalist(number, 10 + number, (each,), 0.1) for number, each in enumerate(accuracies)]
    field[0] = field[0].replace(latency_ms=None)  # so the first panel lacks the lowest mark
    result = Result.read(STORED).replace(candidates=field)
    monkeypatch.setattr(outcome, "as_svg", lambda figure: figure)
    curves, _ = outcome.learning_curves(result.training, field)
    for axes in (curves.axes[-1], *outcome.tradeoffs(result)[0].axes):
        assert 0 <= axes.get_ylim()[0] <= min(accuracies) <= max(accuracies) <= axes.get_ylim()[1] <= 1
    FigureCanvasAgg(curves).draw()
    boxes = [Text.get_window_extent(label) for label in curves.axes[-1].texts]
    assert len(boxes) == 8
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_run_without_a_race_has_no_caption_about_one():
    result = Result.read(stored_run("cnn") / "result.json")  # its one candidate went straight to training
    assert outcome.tradeoffs(result)[1] == "The diamond is the delivered model."
    assert outcome.learning_curves(result.training, result.candidates)[1] == ""
