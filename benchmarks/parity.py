"""Accuracy after equal epochs: our engine and data path against the plain loop, with the same recipe."""

import itertools
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archloom.backends.cpu.backend import CPU
from archloom.clock import Duration
from archloom.data.dataset import Dataset, read_dataset
from archloom.data.demo import demo_images
from archloom.training.evaluation import calibrate_norms, validate
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH
from archloom.training.trainer import Trainer
from benchmarks.plain import make_loader, make_network, train_epoch
from benchmarks.store import kept, results_folder

_CASES = {"mobilenetv3_small_100": 96, "efficientnet_b0": 32, "large_kernel": 32}
_IMAGES, _EPOCHS, _SEEDS = 1920, 2, 2


def accuracy(data: Path, dataset: Dataset, name: str, ours: bool, seed: int) -> float:
    torch.manual_seed(seed)
    size, recipe = _CASES[name], FROM_SCRATCH if name == "large_kernel" else FINE_TUNING
    network, images = make_network(name, dataset.train.classes, pretrained=True), dataset.train.sample(_IMAGES, 0)
    if ours:
        Trainer(images, recipe, ("mirror", "shift"), seed=seed).train(network, size, Duration(_EPOCHS))
    else:
        files = dict(zip(dataset.train.rows, dataset.split.train, strict=True))
        loader = make_loader(data, (files[row] for row in images.rows), size, recipe.batch_size, workers=0)
        optimiser, steps = make_optimiser(network, recipe), itertools.count()

        def set_learning_rate() -> None:
            optimiser.set_learning_rate(recipe.schedule(next(steps) / (_EPOCHS * len(loader))))

        for _ in range(_EPOCHS):
            train_epoch(network, loader, optimiser, before_step=set_learning_rate)
        calibrate_norms(network, images, size, CPU)
    return validate(network, dataset.validation, size, CPU).accuracy


def run(data: Path | None, only: str) -> dict[str, Any]:
    data = data or demo_images()
    dataset, folder, cases = read_dataset(data), results_folder("parity", data), {}
    print(f"Validation accuracy after {_EPOCHS} epochs of {_IMAGES} images; mean ± deviation of {_SEEDS} seeds")
    for name, size in _CASES.items():
        if only not in name:
            continue
        measure = partial(accuracy, data, dataset, name)
        cases[f"{name}@{size}"] = case = {
            "plain": [kept(folder, f"{name}-{seed}", partial(measure, False, seed)) for seed in range(_SEEDS)],
            "ours": [measure(True, seed) for seed in range(_SEEDS)],
        }
        spreads = (f"{side} {statistics.mean(runs):.1%} ± {statistics.stdev(runs):.1%}" for side, runs in case.items())
        print(f"{name}@{size}: {', '.join(spreads)}", flush=True)
    return {"cases": cases}
