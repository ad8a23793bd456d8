"""A picture of an architecture, for each family."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch, Patch

from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.cells.darts import Darts
from archloom.networks.cells.genotype import INPUTS
from archloom.networks.cells.graph import Nodes
from archloom.networks.cells.nb201 import Nb201
from archloom.networks.custom import Custom
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.relational.architecture import Relational
from archloom.reports.drawing import as_svg, drawing, shortened
from archloom.topology.graph import Graph

_MOST_CHOICES = 48


def diagram(architecture: Architecture) -> tuple[str, str] | None:
    """A caption and a figure."""
    match architecture:
        case Assembly(donors=donors) if all(donor.is_split for donor in donors):
            return "The units that were taken from each donor, numbered as in it.", _blocks(architecture)
        case Nb201():
            return "The cell. Each node sums its edges.", cells({"cell": architecture.nodes}, 1)
        case Darts(genes=genes):
            kinds = {"normal": genes.normal.nodes} | ({"reduction": genes.reduction.nodes} if genes.reduction else {})
            return "The cells. Each node sums its edges.", cells(kinds, INPUTS)
        case MultiPath() | Custom() if architecture.decisions:
            return "The active options of each choice, in order.", _paths(architecture.decisions)
        case Relational():
            return "The graph, and which node's channels read which.", _graph(Graph.from_code(architecture.graph))
    return None


def _blocks(assembly: Assembly) -> str:
    colours = {donor.name: f"C{number}" for number, donor in enumerate(assembly.donors)}
    boxes = [(f"{assembly.size}\npx", "0.55")]
    for block in assembly.blocks:
        boxes += [("1×1", "0.2")] * bool(block.start)
        boxes += [(str(unit), colours[block.donor]) for unit in range(block.start, block.stop)]
    boxes.append(("head", "0.55"))
    with drawing(9.6, 1.1, layout=None) as figure:
        axes = figure.add_axes((0, 0.36, 1, 0.6), xlim=(-0.6, max(len(boxes), 14) - 0.4))
        axes.bar(range(len(boxes)), 1, 0.88, color=[colour for _, colour in boxes])
        for position, (label, _) in enumerate(boxes):
            axes.text(position, 0.5, label, ha="center", va="center", color="white", size=min(9, 200 / len(boxes)))
        axes.set_axis_off()
        keys = [Patch(color=colours[donor.name], label=donor.model) for donor in assembly.donors]
        keys += [Patch(color="0.2", label="stitch")] * (len(assembly.blocks) > 1)
        figure.legend(handles=keys, loc="lower left", ncols=5)
        return as_svg(figure)


def cells(kinds: Mapping[str, Nodes], inputs: int) -> str:
    operations = sorted(
        {str(edge.operation) for nodes in kinds.values() for edges in nodes for edge in edges} - {"none"}
    )
    colours = {operation: f"C{number}" for number, operation in enumerate(operations)}
    with drawing(9.6, 2.8) as figure:
        for axes, (title, nodes) in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds.items(), strict=True):
            _cell(axes, nodes, inputs, colours)
            axes.set_title(title)
        keys = [Patch(color=colour, label=operation) for operation, colour in colours.items()]
        figure.legend(handles=keys, loc="outside lower center", ncols=7)
        return as_svg(figure)


def _cell(axes: Axes, nodes: Nodes, inputs: int, colours: Mapping[str, str]) -> None:
    for state, edges in enumerate(nodes, inputs):
        for number, (operation, source) in enumerate(edges):
            if colour := colours.get(str(operation)):
                bend = min(0.4, 0.2 * (inputs + len(nodes)) / (state - source))  # a long edge stays in the picture
                arc = {"connectionstyle": f"arc3,rad={bend if number % 2 else -bend}", "shrinkA": 11, "shrinkB": 11}
                style = {"arrowstyle": "-|>", "mutation_scale": 12, "linewidth": 1.8, "color": colour}
                axes.add_patch(FancyArrowPatch((source, 0), (state, 0), **arc, **style))  # type: ignore[arg-type]
    for state in range(inputs + len(nodes)):
        circle = {"boxstyle": "circle", "facecolor": "0.85" if state < inputs else "white"}
        axes.text(state, 0, "in" if state < inputs else f" {state} ", ha="center", va="center", bbox=circle)
    axes.set(xlim=(-0.5, inputs + len(nodes) - 0.5), ylim=(-1, 1))
    axes.set_axis_off()


def _paths(decisions: Mapping[str, Sequence[str]]) -> str:
    shown = dict(list(decisions.items())[:_MOST_CHOICES])
    options = sorted({label for labels in shown.values() for label in labels})
    with drawing(9.6, 1.6 + 0.25 * len(options)) as figure:
        axes = figure.subplots()
        rows = [[options.index(label) for label in labels] for labels in shown.values()]
        for position, (before, after) in enumerate(pairwise(rows)):
            lines = [((position, one), (position + 1, other)) for one in before for other in after]
            axes.add_collection(LineCollection(lines, colors="0.8"))
        active = np.array([(position, row) for position, column in enumerate(rows) for row in column]).reshape(-1, 2)
        axes.plot(*active.T, "s", markersize=10)
        axes.set_xticks(range(len(shown)), list(map(shortened, shown)), rotation=40, ha="right")
        axes.set_yticks(range(len(options)), list(map(shortened, options)))
        axes.margins(0.04, 0.15)
        return as_svg(figure)


def _graph(graph: Graph) -> str:
    angles = np.linspace(0, 2 * np.pi, graph.nodes, endpoint=False)
    places = np.stack([np.sin(angles), np.cos(angles)], 1)
    with drawing(6.4, 3.2) as figure:
        ring, matrix = figure.subplots(1, 2)
        edges = np.argwhere(np.triu(graph.adjacency | graph.adjacency.T))
        ring.add_collection(
            LineCollection(list(places[edges]), linewidths=0.4, colors="0.5", rasterized=len(edges) > 999)
        )
        ring.plot(*places.T, "o", markersize=min(8, 300 / graph.nodes))
        ring.set_aspect("equal")
        ring.set_axis_off()
        matrix.imshow(graph.adjacency | np.eye(graph.nodes, dtype=bool), cmap="Blues", vmin=0, interpolation="none")
        matrix.set(xlabel="node that is read", ylabel="node that reads")
        return as_svg(figure)
