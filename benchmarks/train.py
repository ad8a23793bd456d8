"""Images a second in training, loading included: ours, plain PyTorch, and plain PyTorch with the easy settings."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archloom.cores import usable_cores
from archloom.data.dataset import read_dataset
from archloom.data.resident import sampling_source
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import FINE_TUNING
from archloom.training.trainer import Trainer
from benchmarks.comparison import ratio, ratios_of, show, sides
from benchmarks.easy import DEVICE, ON_A_GPU, our_backend, peer_settings
from benchmarks.images import generated_images
from benchmarks.plain import NETWORKS, make_loader, make_network, train_epoch

_BATCH_AND_STEPS = {32: (64, 4), 96: (64, 2), 224: (32, 1)}
if ON_A_GPU:
    _BATCH_AND_STEPS = dict.fromkeys(_BATCH_AND_STEPS, (64, 30))
_ROUNDS, _IMAGES = 5, 2700 if ON_A_GPU else 600
_WORKERS = usable_cores() - 4 if usable_cores() > 4 else 0  # with few cores, worker processes slow the peer down


@dataclass(frozen=True)
class Case:
    network: str
    size: int
    batch_size: int
    steps: int  # in a round
    data: Path


@contextmanager
def peer(case: Case, easy: bool, compiled: bool = False) -> Iterator[Callable[[], None]]:
    dataset = read_dataset(case.data)
    network = make_network(case.network, dataset.train.classes).to(DEVICE)
    if compiled:
        network.compile()
    files = list(dataset.split.train)[: case.steps * case.batch_size]
    loader = make_loader(case.data, files, case.size, case.batch_size, _WORKERS)
    epoch = partial(train_epoch, network, loader, torch.optim.AdamW(network.parameters(), 1e-4), easy)
    with peer_settings(network, epoch, easy) as work:
        yield work


@contextmanager
def ours(case: Case) -> Iterator[Callable[[], dict[str, float]]]:
    images = read_dataset(case.data).train
    network = make_network(case.network, images.classes)
    recipe = FINE_TUNING.replace(batch_size=case.batch_size, optimiser="adamw")  # AdamW throughout, as the peer has
    trainer, steps = (
        Trainer(images, recipe, ("mirror", "shift"), backend=our_backend(images)),
        itertools.count(),
    )

    def work() -> dict[str, float]:
        started, loading = time.perf_counter(), 0.0
        for step in itertools.islice(steps, case.steps):
            before = time.perf_counter()
            batch = trainer.batch(step, case.size)
            loading += time.perf_counter() - before
            trainer.step(network, optimiser, *batch)
        return {"loading_share": loading / (time.perf_counter() - started)}

    with trainer.backend.running(network.train()):
        optimiser = make_optimiser(network, trainer.recipe)
        optimiser.set_learning_rate(0.1)
        sampling_source(images.store, images.rows, case.size, DEVICE)  # as after a first epoch
        yield work


def against_compiled(data: Path | None) -> dict[str, Any]:
    """Start-up includes compiling, unless torch has it cached."""
    case = Case(NETWORKS[0], 96, *_BATCH_AND_STEPS[96], data or generated_images(_IMAGES, 96, 96))
    with sides() as opened:
        timed = opened.compare({"compiled": partial(peer, case, True, True), "ours": partial(ours, case)}, _ROUNDS)
    speed_up, start = ratio(timed["compiled"], timed["ours"]), timed["compiled"]["start_seconds"]
    print(f"{case.network}@96 over torch.compile with the easy settings: {show(speed_up)}; it starts in {start:.0f} s")
    return {"over_compiled": speed_up, "sides": timed}


def run(data: Path | None, only: str) -> dict[str, Any]:
    if only == "compile":
        return against_compiled(data)
    print("case: images/s plain, easy, ours | speed-up over plain, over easy | loading | peak MB | start-up s")
    cases = {}
    for network, (size, (batch_size, steps)) in itertools.product(NETWORKS, _BATCH_AND_STEPS.items()):
        name = f"{network}@{size}"
        if only not in name:
            continue
        case = Case(network, size, batch_size, steps, data or generated_images(_IMAGES, size, size))
        workloads = {
            "plain": partial(peer, case, False),
            "easy": partial(peer, case, True),
            "ours": partial(ours, case),
        }
        with sides() as opened:
            timed = opened.compare(workloads, _ROUNDS)
        for side in timed.values():
            side["images_per_second"] = steps * batch_size / statistics.median(side["seconds"])
        over_plain, over_easy = (ratio(timed[side], timed["ours"]) for side in ("plain", "easy"))
        cases[name] = {"sides": timed, "over_plain": over_plain, "over_easy": over_easy}
        speeds, memory, start = (
            ", ".join(f"{side[figure]:.0f}" for side in timed.values())
            for figure in ("images_per_second", "peak_mb", "start_seconds")
        )
        figures = (
            speeds,
            f"{show(over_plain)}, {show(over_easy)}",
            f"{timed['ours']['loading_share']:.1%}",
            memory,
            start,
        )
        print(f"{name}: {' | '.join(figures)}", flush=True)
    return ratios_of(cases)
