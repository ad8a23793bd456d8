"""One training step of the S1 supernet against plain PyTorch, and the rate at which sub-networks are scored."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from archloom import Budget
from archloom.backends.choosing import backend_on
from archloom.data.dataset import read_dataset
from archloom.networks.paths.architecture import MultiPath
from archloom.nn.choice import Selection
from archloom.searching.evolution import Region, nsga2
from archloom.searching.sampling import Sampler
from archloom.searching.supernet import Supernet
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.searching.supernet_scorer import Scorer
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from benchmarks.comparison import HEADING, compare_with_peer, ratios_of
from benchmarks.easy import DEVICE, ON_A_GPU, our_backend, peer_settings
from benchmarks.images import generated_images

_S1 = MultiPath(space="s1", size=32, classes=10, most=2)
_RECIPE = RECIPES["mixpath"]
_STEPS, _ROUNDS = (30, 5) if ON_A_GPU else (1, 3)
_CALIBRATION, _HELD_OUT, _SCORING_SECONDS = 128, 256, 15


class _LargestFirst(Sampler):
    """The warm-up step runs the largest network, so that no side's heap is still growing while it is timed."""

    warm = False

    def one(self, rng: np.random.Generator) -> Selection:
        drawn = super().one(rng) if self.warm else tuple(sets[-1] for sets in self._sets)
        self.warm = True
        return drawn


def _supernet(skeleton: MultiPath) -> tuple[Supernet, Sampler]:
    supernet = Supernet(skeleton.choices(), skeleton.size, "count")
    return supernet, _LargestFirst("count", supernet.sets)


@contextmanager
def peer(easy: bool) -> Iterator[Callable[[], None]]:
    """The same modules and draws on PyTorch's own kernels. It is spared all loading."""
    supernet, sampler = _supernet(_S1)
    network, steps = supernet.network.to(DEVICE).train(), itertools.count()
    for layer in network.modules():
        if isinstance(layer, nn.ReLU6):
            layer.inplace = True
    optimiser = torch.optim.SGD(network.parameters(), 0.025, momentum=0.9, weight_decay=3e-4)
    layout = torch.channels_last if easy else torch.contiguous_format
    images = torch.rand(_RECIPE.batch_size, 3, _S1.size, _S1.size).to(DEVICE, memory_format=layout)
    labels = torch.randint(_S1.classes, (len(images),), device=DEVICE)

    def work(autocast: bool) -> None:
        for step in itertools.islice(steps, _STEPS):
            supernet.choices.select(sampler.one(np.random.default_rng([0, 2, step])))
            optimiser.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
                loss = F.cross_entropy(network(images), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 5)
            optimiser.step()

    with peer_settings(network, work, easy) as timed:
        steps = itertools.count()  # choosing the precision has used some
        yield timed


@contextmanager
def ours(data: Path) -> Iterator[Callable[[], None]]:
    images, steps = read_dataset(data).train, itertools.count()
    supernet, sampler = _supernet(_S1.replace(classes=images.classes))
    trainer = Trainer(images, _RECIPE, _RECIPE.augmentation, backend=our_backend(images))

    def work() -> None:
        for step in itertools.islice(steps, _STEPS):
            supernet.step(trainer, sampler, optimiser, step)

    with trainer.backend.running(supernet.network.train()):
        optimiser = make_optimiser(supernet.network, _RECIPE)
        optimiser.set_learning_rate(1)
        yield work


def scored_a_minute(skeleton: MultiPath, data: Path) -> float:
    images = read_dataset(data).train
    skeleton = skeleton.replace(classes=images.classes)
    supernet, _ = _supernet(skeleton)
    region = Region(supernet.sets, ChoiceCosts(skeleton.choices(), skeleton.size), Budget())
    scorer = Scorer(supernet, images.sample(_CALIBRATION, 0), images.sample(_HELD_OUT, 1), backend_on(DEVICE))
    with scorer.running() as measure:
        scored = nsga2(region, lambda selections: (measure(each).likelihood for each in selections), seed=0)
        next(scored)  # to warm up
        started = time.perf_counter()
        for count, _ in enumerate(scored, 1):
            if (seconds := time.perf_counter() - started) > _SCORING_SECONDS:
                return 60 * count / seconds
    raise AssertionError("the space is too large to run out")


def run(data: Path | None, only: str) -> dict[str, Any]:
    data, cases, rates = data or generated_images(1000, _S1.size, _S1.size), {}, {}
    if only in "s1 step":
        print(f"A round is {_STEPS} step(s) with m=2 at batch {_RECIPE.batch_size}.\n{HEADING}")
        workloads = {"plain": partial(peer, False), "easy": partial(peer, True), "ours": partial(ours, data)}
        cases["s1"] = compare_with_peer("s1", workloads, _ROUNDS)
    for skeleton in (_S1, _S1.replace(space="mobile", width=0.5)) if only in "scoring" else ():
        rates[skeleton.space] = rate = scored_a_minute(skeleton, data)
        images = f"{_CALIBRATION} calibration and {_HELD_OUT} held-out images"
        print(f"{skeleton.space} at width {skeleton.width:g}: {rate:.0f} candidates a minute, on {images}", flush=True)
    return {**ratios_of(cases), "candidates_a_minute": rates}
