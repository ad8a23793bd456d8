"""Each method's own view of its search, as captions with figures."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps

from archloom.reports.drawing import as_svg, drawing, shortened

type Figures = Iterator[tuple[str, str]]
_MOST_CHOICES = 40


def assemble(record: dict[str, Any]) -> Figures:
    partition = record.get("partition", {})
    if not any(np.ptp(probabilities[1:]) for probabilities in partition.values()):
        return  # nothing was stitched, so nothing was learned
    with drawing(9.6, 0.7 + 0.3 * len(partition), layout=None) as figure:
        below = 0.45 / figure.get_figheight()
        axes = figure.add_axes((0.2, below, 0.78, 0.98 - below))
        for row, probabilities in enumerate(partition.values()):
            units = range(len(probabilities))
            axes.scatter(units, [row] * len(units), 2000 * np.array(probabilities), "C0", linewidths=0)
        axes.set_yticks(range(len(partition)), [shortened(name.split("/")[-1].split(".")[0]) for name in partition])
        axes.set(xlabel="cut before this unit", ylim=(len(partition) - 0.4, -0.6))
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        effort = f"{record['scored']} networks were scored on {record['probe_images']} images without training."
        yield f"{effort} The larger a dot, the more the search learned to favour a cut there.", as_svg(figure)


def gdas(record: dict[str, Any]) -> Figures:
    choices = dict(list(record["choices"].items())[:_MOST_CHOICES])
    labels = dict.fromkeys(label for choice in choices.values() for label in choice["probabilities"])
    colours = {label: colormaps["tab10"](position % 10) for position, label in enumerate(labels)}
    # One pair of axes holds every choice side by side, as separate ones would take seconds to lay out.
    with drawing(9, 3.6) as figure:
        axes, lines = figure.subplots(), {}
        for position, choice in enumerate(choices.values()):
            for label, probabilities in choice["probabilities"].items():
                across = position + np.linspace(-0.42, 0.42, len(probabilities))
                width = 2 if label == choice["chosen"] else 0.7
                (lines[label],) = axes.plot(across, probabilities, color=colours[label], linewidth=width)
        axes.set_xticks(range(len(choices)), list(choices), rotation=90 if len(choices) > 8 else 0)
        axes.set_ylabel("probability")
        figure.legend(lines.values(), list(lines), loc="outside upper center", ncols=5)
        which = "each choice" if len(choices) == len(record["choices"]) else f"the first {len(choices)} choices"
        caption = f"How the probabilities of {which} moved during the search. The search's own pick is drawn thick."
        yield caption, as_svg(figure)


def mixpath(record: dict[str, Any]) -> Figures:
    scored, supernet = record["scored"], record["supernet"]
    with drawing(9, 2.8) as figure:
        front, spread, curve = figure.subplots(1, 3)
        for on_front, colour in ((False, "0.7"), (True, "C0")):
            points = [each for each in scored if each["on_front"] == on_front]
            front.scatter([each["macs"] / 1e6 for each in points], [each["likelihood"] for each in points], 12, colour)
        front.set(xlabel="million MACs", ylabel="likelihood with inherited weights")
        spread.hist([each["accuracy"] for each in scored[: record["random_draws"]]], color="0.6")
        spread.set(xlabel="accuracy of the first, random draws", ylabel="networks")
        curve.plot(np.linspace(0, supernet["epochs"], len(supernet["losses"])), supernet["losses"])
        curve.set(xlabel="epoch", ylabel="loss of the supernet")
        yield "The scored sub-networks, with the Pareto front in colour; and the supernet.", as_svg(figure)
    ratios, features = record["norm_ratios"], record["path_features"]
    if ratios["mean"] and features:
        with drawing(9, 2.6) as figure:
            statistics, norms = figure.subplots(1, 2)
            for colour, (name, expected) in zip(("C0", "C1"), (("mean", 2), ("variance", 4)), strict=True):
                statistics.plot(ratios[name], "o", color=colour, label=name)
                statistics.axhline(expected, color=colour, linestyle=":")
            statistics.set(xlabel="shadow norm", ylabel="two paths over one")
            statistics.legend()
            norms.bar(list(features["norms"]), list(features["norms"].values()), color="0.6")
            norms.set(xlabel=f"paths of {features['choice']}", ylabel="size of the features")
            caption = "What the shadow norms see, with the paper's ratios dotted; and what the first one puts out."
            yield f"{caption} Mean cosine similarity between the sets of paths: {features['cosine']}.", as_svg(figure)


def relational(record: dict[str, Any]) -> Figures:
    if graphs := [each for each in record["graphs"] if each["accuracies"]]:
        with drawing(5, 3.4) as figure:
            axes = figure.subplots()
            across, up = ([each[measure] for each in graphs] for measure in ("clustering", "path_length"))
            sizes = [60 * len(each["accuracies"]) ** 2 for each in graphs]
            dots = axes.scatter(across, up, sizes, [each["accuracies"][0] for each in graphs])
            figure.colorbar(dots, label="accuracy at half time")
            axes.set(xlabel="clustering C", ylabel="path length L")
            dropped = " The small ones were dropped at half time." * (len(set(sizes)) > 1)
            yield f"The graphs that were trained side by side.{dropped}", as_svg(figure)


VIEWS: dict[str, Callable[[dict[str, Any]], Figures]] = {
    view.__name__: view for view in (assemble, gdas, mixpath, relational)
}
