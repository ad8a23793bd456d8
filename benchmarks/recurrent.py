"""The cell that GDAS finds beside random cells, the published cell and an LSTM, all with one size and training."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import archloom
from archloom.tasks.language.naming import ACTIVATIONS, NODES, write_cell
from benchmarks.store import kept, results_folder
from benchmarks.tables import required

_BUDGET, _EPOCHS = archloom.Budget(params="1.16M"), 4  # width 96 on Penn Treebank
_SEARCH = {"search_width": 64, "search_epochs": 4}
_RANDOM_CELLS = 3


def _random_cell(seed: int) -> str:
    rng = np.random.default_rng(seed)
    return write_cell([(str(rng.choice(ACTIVATIONS)), int(rng.integers(node + 1))) for node in range(NODES)])


def _figures(name: str, text: Path, out: Path) -> dict[str, Any]:
    options = {"out": out, "budget": _BUDGET, "epochs": _EPOCHS}
    if name == "searched":
        result = archloom.search(text, space="recurrent", gdas=_SEARCH, **options)
    else:
        result = archloom.train(_random_cell(int(name[-1])) if name.startswith("random") else name, text, **options)
    return result.model_dump(include={"description", "params", "validation_perplexity", "test_perplexity"})


def run(data: Path | None, only: str) -> dict[str, Any]:
    text, cases = required(data), {}
    folder = results_folder("recurrent", text)
    for name in ("searched", "gdas-rnn", "lstm", *(f"random-{seed}" for seed in range(_RANDOM_CELLS))):
        if only in name:
            cases[name] = each = kept(folder, name, partial(_figures, name, text, folder / name))
            perplexities = f"{each['validation_perplexity']:6.1f} {each['test_perplexity']:6.1f}"
            print(f"{name:<9} {perplexities} {each['params']:>9,}  {each['description']}", flush=True)
    return {"cases": cases}
