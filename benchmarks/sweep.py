"""The relational MLPs against one masked network at a time; and with --tables, the paper's 52-graph study."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms

import archloom
from archloom.backends.choosing import choose_backend
from archloom.data.dataset import read_dataset
from archloom.data.images import ImageSet
from archloom.data.resident import sampling_source
from archloom.networks.relational.architecture import Relational
from archloom.stages.sweep import GATHER_BELOW
from archloom.topology.generators import generate
from archloom.topology.graph import Graph
from archloom.training.groups import Group
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from benchmarks.comparison import HEADING, compare_with_peer, ratios_of
from benchmarks.easy import DEVICE, ON_A_GPU, peer_settings
from benchmarks.images import generated_images
from benchmarks.plain import train_epoch
from benchmarks.store import results_folder
from benchmarks.tables import read_table, required

_RECIPE, _SIZE, _STEPS, _ROUNDS = RECIPES["relational"], 32, 40 if ON_A_GPU else 6, 5
_WORKERS = 4 if ON_A_GPU else 0  # the authors' number; with few cores, worker processes slow the peer down
_DEGREES = (8.3, 10.6, 15.7, 28.2)  # the middles of the four quarters of the paper's 52 graphs
_STUDY_TIME = "30m"


def _networks(classes: int, gather_below: float) -> list[torch.nn.Module]:
    graphs = (generate("ws-flex", 64, degree, rewire=0.2).code for degree in _DEGREES)
    shape = {"space": "mlp", "size": _SIZE, "classes": classes, "gather_below": gather_below}
    return [Relational.model_validate({**shape, "graph": graph}).matched().build() for graph in graphs]


class _InMemory:
    """As torchvision holds CIFAR-10: no decoding, and one image at a time through the transforms."""

    def __init__(self, images: ImageSet) -> None:
        self._pixels, self._labels = sampling_source(images.store, images.rows, _SIZE).numpy(), images.labels
        steps = [transforms.RandomCrop(_SIZE, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self._transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return _STEPS * _RECIPE.batch_size

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        index %= len(self._labels)
        return self._transform(Image.fromarray(self._pixels[index])), int(self._labels[index])


@contextmanager
def peer(data: Path, easy: bool) -> Iterator[Callable[[], None]]:
    images = read_dataset(data).train
    networks = torch.nn.ModuleList(_networks(images.classes, gather_below=0)).to(DEVICE)
    loader = DataLoader(
        _InMemory(images), _RECIPE.batch_size, shuffle=True, num_workers=_WORKERS, persistent_workers=_WORKERS > 0
    )
    if easy and ON_A_GPU:  # loading would be most of its time, so it is spared all
        loader = [(pixels.to(DEVICE), labels.to(DEVICE)) for pixels, labels in loader]
    optimisers = [torch.optim.SGD(each.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True) for each in networks]

    def work(autocast: bool) -> None:
        for network, optimiser in zip(networks, optimisers, strict=True):
            train_epoch(network, loader, optimiser, autocast=autocast)

    with peer_settings(networks, work, easy) as timed:
        yield timed


@contextmanager
def ours(data: Path) -> Iterator[Callable[[], None]]:
    images, steps = read_dataset(data).train, itertools.count()
    trainer = Trainer(images, _RECIPE, _RECIPE.augmentation, backend=choose_backend(DEVICE.type))
    group = Group(_networks(images.classes, GATHER_BELOW), _SIZE, trainer, images, [1])

    def work() -> None:
        for step in itertools.islice(steps, _STEPS):
            group.step(optimiser, step)

    with trainer.backend.running(group.networks.train()):
        optimiser = make_optimiser(group.networks, _RECIPE)
        optimiser.set_learning_rate(1)
        yield work


def study(data: Path, tables: Path) -> dict[str, Any]:
    published = {row["graph_id"]: float(row["top1_mean"]) for row in read_table(tables, "graph2nn_mlp_cifar10.csv")}
    stored = np.load(tables / "graph2nn_adjacency_n64_52.npz")
    matrices = np.unpackbits(stored["packed"], axis=2).astype(bool) & ~np.eye(64, dtype=bool)
    graphs = [Graph(matrix, {"graph": str(name)}) for matrix, name in zip(matrices, stored["graph_id"], strict=True)]
    out = results_folder("sweep", data) / "study"
    rows = archloom.graphs.sweep(data, out=out, graphs=graphs, time=_STUDY_TIME, device=DEVICE.type)
    epochs, found = max(row["epoch"] for row in rows), archloom.graphs.analyse(out).families["mlp"]
    pairs = [
        (row["error"], published[row["graph"]]) for row in rows if row["epoch"] == epochs and row["graph"] in published
    ]
    figures = {
        "epochs": epochs,
        "correlation with the authors' errors": float(np.corrcoef(np.transpose(pairs))[0, 1]),
        "error of the complete graph": found.complete_error,
        "mean gain": found.mean_gain,
        "gain of the best": found.gain_of_the_best,
    }
    print(", ".join(f"{name} {value:.4g}" for name, value in figures.items()))
    return figures


def run(data: Path | None, only: str, tables: Path | None) -> dict[str, Any]:
    cases, results = {}, {}
    if only in "mlp":
        folder = data or generated_images(1000, _SIZE, _SIZE)
        print(f"A round is {_STEPS} steps of {len(_DEGREES)} graphs at batch {_RECIPE.batch_size}.\n{HEADING}")
        plain, easy = (partial(peer, folder, easy) for easy in (False, True))
        cases["mlp"] = compare_with_peer("mlp", {"plain": plain, "easy": easy, "ours": partial(ours, folder)}, _ROUNDS)
    if tables and only in "study":
        results["study"] = study(required(data), tables)
    return {**ratios_of(cases), **results}
