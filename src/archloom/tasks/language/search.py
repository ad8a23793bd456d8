"""GDAS on the recurrent cell, with the sampler and the search that the image spaces use."""

from typing import Any

import numpy as np
from scipy.special import softmax
from torch import nn

from archloom.clock import Duration
from archloom.nn.choice import Choices, Selection
from archloom.searching.gumbel import GumbelSearch
from archloom.searching.settings import GumbelSettings
from archloom.tasks.language.cells import SearchedCell, edge_name
from archloom.tasks.language.naming import ACTIVATIONS, NODES, Nodes, write_cell
from archloom.tasks.language.network import LanguageNetwork
from archloom.tasks.language.trainer import WINDOW, TextTrainer
from archloom.training.checkpoints import Checkpoint

_LIKELIEST = 5
_INPUT_WEIGHTS = 3  # a word then gives about twice that size, at any width


def supernet(words: int, width: int, as_published: bool = False) -> LanguageNetwork:
    network = LanguageNetwork(cell := SearchedCell(width), words, width)
    if not as_published:  # the norms hold the state at unit size, which would drown the word for thousands of steps
        nn.init.normal_(cell.from_input.weight, std=_INPUT_WEIGHTS)
    return network


def search_cell(
    network: LanguageNetwork, trainer: TextTrainer, settings: GumbelSettings, duration: Duration, checkpoint: Checkpoint
) -> dict[str, Any]:
    """The search's record, with the likeliest cells under "cells"."""
    choices = Choices(network)
    search = GumbelSearch(choices, WINDOW, trainer, settings, steer=np.asarray)  # all cells cost the same
    state = search.run(duration, checkpoint)
    cells = likeliest_cells(softmax(search.logits, axis=1))
    record = search.record(state, _selection(choices, cells[0][0]))
    return record | {"cells": [{"cell": write_cell(nodes), "probability": probability} for nodes, probability in cells]}


def likeliest_cells(probabilities: np.ndarray) -> list[tuple[Nodes, float]]:
    """The few likeliest cells, with their probabilities.

    A node keeps one edge, with an activation other than `none`, which comes first. The edges are in node order.
    """
    cells: list[tuple[Nodes, float]] = [([], 1.0)]
    for edges in np.split(probabilities[:, 1:], np.cumsum(range(1, NODES))):
        grown = [
            ([*nodes, (ACTIVATIONS[activation], source)], float(so_far * probability / edges.sum()))
            for nodes, so_far in cells
            for (source, activation), probability in np.ndenumerate(edges)
        ]
        cells = sorted(grown, key=lambda each: -each[1])[:_LIKELIEST]
    return cells


def _selection(choices: Choices, nodes: Nodes) -> Selection:
    kept = {edge_name(source, node): 1 + ACTIVATIONS.index(name) for node, (name, source) in enumerate(nodes, 1)}
    return tuple((kept[name],) if name in kept else () for name in choices.names)
