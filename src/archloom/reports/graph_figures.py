"""The figures of a study of relational graphs, as PDF and PNG."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from archloom.reports.drawing import drawing
from archloom.storage import replacing
from archloom.topology.analysis import Analysis, FamilyAnalysis, fitted_values, pooled
from archloom.topology.plane import Grid
from archloom.topology.results import Family

_COLUMNS = 4


def write_figures(families: Sequence[Family], analysis: Analysis, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, family in enumerate(families, 1):
        found = analysis.families[family.name]
        stem = f"{number}-{re.sub(r'[^0-9A-Za-z_]+', '-', family.name)[:40]}"
        with drawing(4.2, 3.3) as figure:
            _heat_map(figure, family, found)
            _save(figure, folder, f"{stem}-plane")
        if found.fits:
            rows = -(-len(found.fits) // _COLUMNS)
            with drawing(2.2 * min(len(found.fits), _COLUMNS), 2.1 * rows) as figure:
                for position, measure in enumerate(found.fits, 1):
                    _fit(figure.add_subplot(rows, min(len(found.fits), _COLUMNS), position), family, found, measure)
                _save(figure, folder, f"{stem}-fits")
    if any(each.epoch_correlations for each in analysis.families.values()):
        with drawing(4.2, 3) as figure:
            axes = figure.subplots()
            for name, found in analysis.families.items():
                if found.epoch_correlations:
                    axes.plot(*zip(*found.epoch_correlations.items(), strict=True), "o-", markersize=3, label=name)
            axes.set(xscale="log", xlabel="epoch", ylabel="correlation with the final errors")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.legend()
            _save(figure, folder, "epochs")


def _heat_map(figure: Figure, family: Family, found: FamilyAnalysis) -> None:
    axes, grid, (cells, runs, _) = figure.subplots(), Grid(family.nodes), pooled(family)
    means = np.full(cells.max(0) + 1, np.nan)
    means[tuple(cells.T)] = [each.mean() for each in runs]
    corners = grid.centres(np.arange(max(means.shape) + 1)[:, None] - 0.5)
    mesh = axes.pcolormesh(corners[: len(means) + 1, 0], corners[: means.shape[1] + 1, 1], means.T, cmap="viridis")
    noise = "" if found.seed_deviation is None else f"; seeds differ by {found.seed_deviation:.2f}"
    figure.colorbar(mesh, label=f"error in %{noise}")
    if spot := found.sweet_spot:
        (left, right), (bottom, top) = spot.clustering, spot.path_length
        style = {"fill": False, "edgecolor": "red", "linewidth": 1.5, "label": "sweet spot"}
        axes.add_patch(patches.Rectangle((left, bottom), right - left, top - bottom, **style))  # type: ignore[arg-type]
    axes.plot(*family.points[family.means.argmin()], "r*", label="best graph")
    axes.set(xlabel="clustering C", ylabel="path length L", title=family.name)
    axes.legend(loc="upper left")


def _fit(axes: Axes, family: Family, found: FamilyAnalysis, measure: str) -> None:
    (values, errors), fit = fitted_values(family, measure), found.fits[measure]
    across = np.linspace(values.min(), values.max())
    curve = np.polyval(fit.coefficients, across)
    axes.plot(values, errors, ".", color="0.5", markersize=4 if len(values) < 200 else 1)
    axes.plot(across, curve, color="C0")
    if found.seed_deviation is not None:  # how far a graph's mean would stray from the curve by its seeds alone
        noise = found.seed_deviation / np.mean([len(each) for each in family.errors]) ** 0.5
        axes.fill_between(across, curve - noise, curve + noise, color="C0", alpha=0.2, linewidth=0)
    axes.set(xlabel=measure.replace("_", " "), ylabel="error in %", title=f"R² = {fit.r_squared:.2f}")


def _save(figure: Figure, folder: Path, name: str) -> None:
    for form in ("pdf", "png"):
        with replacing(folder / f"{name}.{form}") as draft:
            figure.savefig(draft, format=form, dpi=200)
