"""`archloom graphs`: the study of relational graphs."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import archloom
from archloom.cli.options import AsJson, Data, Device, Group, Ignore, Labels, Ray, Size, Split, option
from archloom.tables import to_csv

if TYPE_CHECKING:
    from archloom.topology.analysis import Analysis, FamilyAnalysis, Rectangle

app = typer.Typer(help="Generate, measure, train and analyse relational graphs.", no_args_is_help=True)

Directed = Annotated[
    bool | None,
    typer.Option("--directed/--undirected", help="By default, edge lists are undirected.", show_default=False),
]


@app.command()
def sample(
    generator: Annotated[str, option("NAME", "ws-flex (default), ws, er, ba, harary, ring or complete.")] = "ws-flex",
    nodes: Annotated[int, option("N", "64 by default.")] = 64,
    set: Annotated[str, option("NAME", "coarse (default) or fine: a set that covers the plane.")] = "coarse",
    degree: Annotated[float | None, option("K", "Make one graph with this mean degree.")] = None,
    rewire: Annotated[float | None, option("P", "Its rewiring probability.")] = None,
    clustering: Annotated[float | None, option("C", "Find one graph near this clustering,")] = None,
    path_length: Annotated[float | None, option("L", "and this path length.")] = None,
    seed: Annotated[int, option("N", "0 by default.")] = 0,
    seeds: Annotated[
        int | None, option("N", "Candidates for each degree and rewiring probability; 30 for a set.")
    ] = None,
) -> None:
    """Print a table of graphs, as CSV."""
    graphs = archloom.graphs.sample(**locals())
    print(to_csv(archloom.graphs.table(graphs)), end="")


@app.command()
def measure(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Edge lists, matrices, GraphML or samples.")],
    directed: Directed = None,
    as_json: AsJson = False,
) -> None:
    """Print clustering, path length and other measures, as CSV."""
    rows = archloom.graphs.measure(files, directed)
    print(json.dumps({"graphs": rows}) if as_json else to_csv(rows).rstrip())


@app.command()
def sweep(
    data: Data,
    out: Annotated[Path, option("FOLDER", "For results.csv. The same command resumes it.")],
    graphs: Annotated[list[Path] | None, option("FILE", "May be repeated; by default, a coarse set.")] = None,
    directed: Directed = None,
    space: Annotated[
        str | None, option("NAME", "mlp (default), cnn, resnet34, resnet34-sep, resnet50 or efficientnet-b0.")
    ] = None,
    width: Annotated[float | None, option("1.0", "A factor on the paper's widths.")] = None,
    size: Size = None,
    epochs: Annotated[int | None, option("N", "For each graph and seed.")] = None,
    time: Annotated[str | None, option("10m", "Train for the whole epochs that this allows.")] = None,
    seeds: Annotated[int | None, option("N", "Runs of each graph; 1 by default.")] = None,
    device: Device = None,
    ray: Ray = None,
    labels: Labels = None,
    group: Group = None,
    split: Split = None,
    ignore: Ignore = None,
) -> None:
    """Train one network on many graphs."""
    archloom.graphs.sweep(**locals())
    print(f"Results: {out / 'results.csv'}")
    print(f"Next: archloom graphs analyse {shlex.quote(str(out))} --out {shlex.quote(str(out / 'figures'))}")


@app.command()
def analyse(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE...", help="Sweep folders or tables of errors.")],
    out: Annotated[Path | None, option("FOLDER", "Write the figures here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find the sweet spot, fits, correlations and seed noise."""
    analysis = archloom.graphs.analyse(tables, out)
    print(analysis.model_dump_json() if as_json else "\n".join(_describe(analysis)))


def _describe(analysis: Analysis) -> list[str]:
    lines = [line for name, family in analysis.families.items() for line in _describe_family(name, family)]
    if len(analysis.families) > 1:
        lines.append(f"Common sweet spot: {_rectangle(analysis.common_sweet_spot) or 'none'}")
    return lines + [f"Correlation of {pair}: {value:.2f}" for pair, value in analysis.family_correlations.items()]


def _describe_family(name: str, family: FamilyAnalysis) -> list[str]:
    def listed(figures: dict[str, float | None]) -> str:
        return ", ".join(f"{what} {value:.2f}" for what, value in figures.items() if value is not None)

    gains = {"best": family.gain_of_the_best, "best on held-out seeds": family.held_out_gain}
    gains |= {"mean": family.mean_gain, "in the sweet spot": family.gain_in_the_sweet_spot}
    noise = {"between seeds": family.seed_deviation, "between graphs without that": family.spread_between_graphs}
    correlations: dict[str, float | None] = {f"epoch {at:g}": value for at, value in family.epoch_correlations.items()}
    parts = {
        "Error in %": listed(
            {f"graph {family.best_graph} (the best)": family.best_error, "complete": family.complete_error}
        ),
        "Gain over the complete graph": listed(gains),
        "Deviation": listed(noise) or "unknown from one seed, so any of these effects may be noise",
        "Sweet spot": _rectangle(family.sweet_spot) or "the test needs two seeds or more",
        "Lowest fitted error at": listed(
            {f"{each} (R² {fit.r_squared:.2f})": fit.minimum for each, fit in family.fits.items()}
        ),
        "Correlation with the final errors": listed({**correlations, "coarse set": family.coarse_correlation}),
    }
    return [f"{name}: {family.graphs} graphs", *(f"  {title}: {text}" for title, text in parts.items() if text)]


def _rectangle(spot: Rectangle | None) -> str:
    return "C {:.2f}–{:.2f}, L {:.2f}–{:.2f}".format(*spot.clustering, *spot.path_length) if spot else ""
