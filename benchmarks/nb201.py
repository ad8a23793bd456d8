"""The cells that GDAS derives, and training-free scores, against the NAS-Bench-201 table."""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import kendalltau

from archloom.backends.cpu.backend import CPU
from archloom.data.batches import make_batch
from archloom.data.dataset import read_dataset
from archloom.data.images import ImageSet
from archloom.methods.gdas.spaces import Nb201Space
from archloom.networks.cells.published import published_network
from archloom.records.result import Result
from archloom.training.evaluation import run_over
from archloom.training.ridge import RidgeProbe
from benchmarks import az_nas
from benchmarks.assembly_rivals import naswot_of, use_batch_statistics
from benchmarks.store import kept, results_folder
from benchmarks.tables import read_table, required

_LIMITS = {"50M": 50e6, "unlimited": np.inf}
_SEEDS, _TIME = 3, "15m"
_CELLS, _PROBE_IMAGES, _NASWOT_IMAGES = 300, 384, 32
_STEM_AND_CELLS = slice(1, -5)

Table = dict[str, dict[str, str]]


def search(data: Path, out: Path, limit: str, seed: int) -> dict[str, Any]:
    options = ["--space", "nb201", "--search-only", "--time", _TIME, "--seed", str(seed), "--out", str(out)]
    options += [] if limit == "unlimited" else ["--macs", limit]
    subprocess.run([sys.executable, "-m", "archloom", "search", str(data), *options], check=True, stdout=sys.stderr)
    result = Result.read(out / "result.json")
    margins = [choice["margin"] for choice in result.search["choices"].values()]
    return {"cell": result.architecture["cell"], "steps": result.search["steps"], "margins": margins}


def baselines(table: Table, limit: float) -> dict[str, float]:
    macs, accuracy = (np.array([float(row[column]) for row in table.values()]) for column in ("macs", "cifar10_test"))
    fits = macs <= limit
    floor = macs.min() + Nb201Space.least_spent * (min(limit, macs.max()) - macs.min())
    return {
        "best": accuracy[fits].max(),
        "median": np.median(accuracy[fits]),
        "median of the largest": np.median(accuracy[macs == macs[fits].max()]),
        "median of those that pass the guard": np.median(accuracy[fits & (macs >= floor - 1)]),
    }


def training_free_scores(cell: str, images: ImageSet) -> dict[str, float]:
    """All with random weights, on the benchmark's skeleton."""
    torch.manual_seed(0)
    network = use_batch_statistics(published_network(cell, images.classes, 32, 32).build())
    features = run_over(network[:-1], images, 32, CPU)
    probe = RidgeProbe(features, torch.from_numpy(images.labels), images.classes).score()
    naswot = naswot_of(network, [make_batch(images[:_NASWOT_IMAGES], 32)])
    return {"probe": probe, "NASWOT": naswot, **az_nas.parts_of(network[_STEM_AND_CELLS], 32)}


def rank_cells(table: Table, data: Path, folder: Path) -> dict[str, float]:
    cells = np.random.default_rng(0).choice(list(table), _CELLS, replace=False)
    images = read_dataset(data).train.sample(_PROBE_IMAGES, seed=0)
    scores = [
        {
            **kept(folder, f"scores-{table[cell]['index']}", partial(training_free_scores, cell, images)),
            "parameters": int(table[cell]["params"]),
            "macs": float(table[cell]["macs"]),
        }
        for cell in cells
    ]
    scores = [each | {"AZ-NAS": score} for each, score in zip(scores, az_nas.combined(scores), strict=True)]
    accuracy = [float(table[cell]["cifar10_test"]) for cell in cells]
    return {name: kendalltau([each[name] for each in scores], accuracy).statistic for name in scores[0]}


def run(data: Path | None, only: str, tables: Path | None) -> dict[str, Any]:
    table, data = {row["arch"]: row for row in read_table(tables, "nb201.csv.gz")}, required(data)
    folder, results = results_folder("nb201", data), {}
    for name, limit in _LIMITS.items():
        runs = []
        for seed in range(_SEEDS):
            if only in (case := f"{name}-{seed}"):
                found = kept(folder, case, partial(search, data, folder / case, name, seed))
                runs.append({**found, "accuracy": float(table[found["cell"]]["cifar10_test"])})
                print(
                    f"{case}: {runs[-1]['accuracy']:.2f} after {found['steps']} steps with {found['cell']}", flush=True
                )
        if runs:
            figures = {"GDAS": statistics.mean(each["accuracy"] for each in runs), **baselines(table, limit)}
            print(f"{name}: {', '.join(f'{what} {value:.2f}' for what, value in figures.items())}", flush=True)
            results[name] = {**figures, "runs": runs}
    if only in "scores":
        results["tau"] = taus = rank_cells(table, data, folder)
        print(f"Kendall tau on {_CELLS} cells: {', '.join(f'{name} {tau:.2f}' for name, tau in taus.items())}")
    return results
