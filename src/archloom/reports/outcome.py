"""Figures of what came of a run: the candidates, the trainings and the errors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from archloom.inference.metrics import Figures
from archloom.progress import count
from archloom.records.result import Candidate, Result, TrainingSummary
from archloom.reports.drawing import as_svg, drawing, shortened

_COSTS = {"latency_ms": "latency, ms", "macs": "MACs", "params": "parameters"}
_MOST_CLASSES, _MOST_NUMBERED = 40, 14
_LEAST_MARGIN = 0.02  # of an accuracy axis
_LABEL_HEIGHT = 0.085  # of the race's panel

type Captioned = tuple[str, str]  # a figure as SVG, and its caption


def tradeoffs(result: Result) -> Captioned | None:
    """Accuracy against each cost. Accuracies and search scores get a row each, as their scales differ."""
    rows = {
        "measured:\nvalidation accuracy": [(each, each.race[0]) for each in result.candidates if each.race],
        "estimated:\nthe method's score": [(each, each.score) for each in result.candidates if each.score is not None],
    }
    is_trained = result.validation_accuracy is not None
    if not (known := {name: row for name, row in rows.items() if row or (is_trained and name.startswith("measured"))}):
        return None
    with drawing(9.6, 0.4 + 2.3 * len(known), layout=None) as figure:
        grid = figure.subplots(len(known), len(_COSTS), sharey="row", sharex="col", squeeze=False)
        figure.subplots_adjust(0.1, 0.5 / figure.get_figheight(), 0.99, 1 - 0.4 / figure.get_figheight(), 0.06, 0.1)
        for panels, (name, row) in zip(grid, known.items(), strict=True):
            for axes, cost in zip(panels, _COSTS, strict=True):
                _scatter(axes, row, cost, result, filled=name.startswith("measured"))
            panels[0].set_ylabel(name)
            _as_percentages(panels[0])
        for axes, (cost, label) in zip(grid[-1], _COSTS.items(), strict=True):
            axes.set(xlabel=label, xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(5))
            axes.xaxis.set_major_formatter("{x:g}" if cost == "latency_ms" else lambda x, _: count(x))
        entries = {line.get_label(): line for axes in grid.flat[::-1] for line in axes.lines}
        figure.legend(entries.values(), list(map(str, entries)), loc="upper center", ncols=6)
        return as_svg(figure), _tradeoffs_caption(result)


def _tradeoffs_caption(result: Result) -> str:
    drawn = [each for each in result.candidates if each.race or each.score is not None]
    sentences = {
        "Filled marks show the finalists after the race's first round.": any(each.race for each in drawn),
        "The diamond is the delivered model.": result.validation_accuracy is not None,
        "Hollow marks show the search's own scores.": any(each.score is not None for each in drawn),
        "A stock model is a whole pretrained one.": any(each.stock for each in drawn),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _as_percentages(axes: Axes) -> None:
    """Keeps the vertical axis within 0 to 100%. Marks at either end are drawn whole."""
    panels = axes.get_shared_y_axes().get_siblings(axes)
    shares = [end for panel in panels for end in panel.dataLim.intervaly if np.isfinite(end)]
    low, high = min(shares, default=0), max(shares, default=1)
    margin = max(0.1 * (high - low), _LEAST_MARGIN)
    axes.set_ylim(max(0, low - margin), min(1, high + margin))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    for panel in panels:
        for line in panel.lines:
            line.set_clip_on(False)


def _scatter(axes: Axes, row: Sequence[tuple[Candidate, float]], cost: str, result: Result, filled: bool) -> None:
    points = sorted(
        ((getattr(each, cost), value, each) for each, value in row if getattr(each, cost)), key=lambda p: p[:2]
    )
    for method in {"" if filled else each.method for _, _, each in points}:  # each method scores in its own way
        across, up = zip(*((at, value) for at, value, each in points if filled or each.method == method), strict=True)
        axes.step(across, np.maximum.accumulate(up), where="post", color="0.7", linewidth=1, label="front")
    kinds = (
        ("candidate", "o", 5, "0.45", [p for p in points if not p[2].stock]),
        ("stock model", "s", 7, "C1", [p for p in points if p[2].stock]),
        ("winner", "*", 14, "C0", [p for p in points if p[2].id == result.winner]),
    )
    for label, marker, size, colour, members in kinds:
        if members:
            across, up, _ = zip(*members, strict=True)
            axes.plot(across, up, marker, ms=size, color=colour, mfc=colour if filled else "none", label=label)
    if filled and result.validation_accuracy is not None:
        axes.plot(getattr(result, cost), result.validation_accuracy, "D", color="C2", label="delivered")
    if limit := result.request["budget"][cost]:
        axes.axvline(limit, color="C3", linestyle=":", label="limit")


def learning_curves(
    training: TrainingSummary | None, candidates: Sequence[Candidate] = (), winner: int = 0
) -> Captioned | None:
    raced, losses = [each for each in candidates if each.race], training.losses if training else []
    if training is None or not (panels := bool(losses) + bool(raced)):
        return None
    with drawing(9.6, 2.6, layout=None) as figure:
        row = figure.subplots(1, panels, squeeze=False)[0]
        figure.subplots_adjust(0.07, 0.18, 0.98, 0.88, 0.22)
        if losses:
            row[0].plot(
                np.linspace(0, training.epochs, len(losses) + 1)[1:], losses, marker="." if len(losses) == 1 else ""
            )
            row[0].set(title="The delivered network's last training", xlabel="epoch", ylabel="training loss")
        if raced:
            _race(row[-1], raced, winner)
        return as_svg(figure), "Finalists are numbered as in the table; the delivered one is blue." * bool(raced)


def _race(axes: Axes, raced: Sequence[Candidate], winner: int) -> None:
    colours = {each.id: "C0" if each.id == winner else "C1" if each.stock else "0.45" for each in raced}
    for each in raced:
        axes.plot(range(1, len(each.race) + 1), each.race, "o-", color=colours[each.id], zorder=2 + (each.id == winner))
    rounds = max(len(each.race) for each in raced)
    axes.set(xlabel="round", ylabel="validation accuracy", xlim=(0.8, rounds + 0.5), xticks=range(1, rounds + 1))
    axes.set_title("The race")
    _as_percentages(axes)
    low, high = axes.get_ylim()
    for last in range(1, rounds + 1):
        ending = sorted((each for each in raced if len(each.race) == last), key=lambda each: (each.race[-1], -each.id))
        heights = _spread([(each.race[-1] - low) / (high - low) for each in ending])
        for each, height in zip(ending, heights, strict=True):
            axes.annotate(
                f"#{each.id}",
                (last, each.race[-1]),
                (last + 0.07 * rounds, low + height * (high - low)),
                va="center",
                color=colours[each.id],
                arrowprops={"arrowstyle": "-", "color": "0.8", "linewidth": 0.5, "relpos": (0, 0.5), "patchA": None},
                annotation_clip=False,
            )


def _spread(heights: Sequence[float]) -> list[float]:
    """Rising heights in 0..1, moved apart until the labels at them neither overlap nor leave the panel."""
    steps = _LABEL_HEIGHT * np.arange(len(heights))
    bases = np.maximum.accumulate(np.array(heights) - steps)
    return list(bases.clip(_LABEL_HEIGHT / 2, 1 - _LABEL_HEIGHT * (len(heights) - 0.5)) + steps)


def confusion(test: Figures) -> Captioned | None:
    """The confusion matrix. Of many classes, it shows those with the most mistakes."""
    wrong = {name: sum(each.mistaken_for.values()) for name, each in test.per_class.items()}
    if not any(wrong.values()):
        return None
    shown = sorted(sorted(wrong, key=lambda name: -wrong[name])[:_MOST_CLASSES])
    counts = np.array([[test.per_class[truth].mistaken_for.get(name, 0) for name in shown] for truth in shown])
    images = np.array([test.per_class[name].images for name in shown])
    np.fill_diagonal(counts, images - [wrong[name] for name in shown])
    if elsewhere := len(shown) < len(wrong):
        counts = np.c_[counts, images - counts.sum(1)]
    labels, side = list(map(shortened, shown)), min(7.5, 2 + 0.35 * len(shown))
    margin = 0.4 + 0.07 * max(map(len, labels))
    with drawing(side + margin, side + margin, layout=None) as figure:
        axes = figure.add_axes((margin / (side + margin),) * 2 + (0.98 * side / (side + margin),) * 2)
        # The root keeps a few mistakes visible beside a full diagonal.
        shares = np.sqrt(counts / images.clip(1)[:, None])
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        for truth, answer in np.argwhere(counts) if len(shown) <= _MOST_NUMBERED else ():
            colour = "white" if shares[truth, answer] > 0.6 else "black"
            axes.text(answer, truth, str(counts[truth, answer]), ha="center", va="center", color=colour)
        axes.set_xticks(range(counts.shape[1]), labels + ["any other"] * elsewhere, rotation=90)
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlabel="answer", ylabel="true class")
        selection = f" These are the {len(shown)} of {len(wrong):,} classes with the most mistakes." * elsewhere
        return as_svg(figure), f"Test images by true class and answer.{selection}"
