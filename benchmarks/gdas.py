"""One search step, with both updates, against the authors' package. All sides run the same sampled cells."""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from archloom import ArchloomError
from archloom.data.dataset import read_dataset
from archloom.methods.gdas.settings import GdasSettings
from archloom.networks.cells.genotype import DARTS_OPERATIONS
from archloom.networks.cells.nb201 import NB201_OPERATIONS
from archloom.networks.cells.published import published_network
from archloom.nn.choice import Choices
from archloom.searching.gumbel import GumbelSearch
from archloom.storage import cache_folder
from archloom.training.checkpoints import TrainingState
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from benchmarks.comparison import HEADING, compare_with_peer, ratios_of
from benchmarks.easy import DEVICE, ON_A_GPU, our_backend, peer_settings
from benchmarks.images import generated_images

_BATCH, _SIZE, _WIDTH, _CLASSES = 64, 32, 16, 10
_STEPS, _ROUNDS = (8, 5) if ON_A_GPU else (2, 7)
_CELLS = {"nb201": "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|", "darts": "gdas-v1", "darts-frc": "gdas-f1"}
_THEIR_NAMES = {"sep_conv": "dua_sepc", "dil_conv": "dil_sepc"}


def _authors_package() -> Path:
    """Without its dependencies, and outside the environment."""
    folder = cache_folder("peers")
    if not (folder / "xautodl").exists():
        install = ["install", "--quiet", "--no-deps", "--target", str(folder), "xautodl==1.0.0"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True, stdout=sys.stderr)
    return folder


def forced_logits(step: int, shape: tuple[int, int]) -> np.ndarray:
    """A uniform draw, as at the start of a search, that the noise cannot overturn."""
    return 30.0 * np.eye(shape[1])[np.random.default_rng(step).integers(shape[1], size=shape[0])]


@contextmanager
def peer(space: str, package: Path, easy: bool) -> Iterator[Callable[[], None]]:
    sys.path.append(str(package))
    from xautodl.models.cell_searchs import nas201_super_nets, nasnet_super_nets

    if space == "nb201":
        network = nas201_super_nets["GDAS"](_WIDTH, 5, 4, _CLASSES, list(NB201_OPERATIONS), False, False)
    else:
        operations = [_THEIR_NAMES.get(name[:8], name[:8]) + name[8:] for name in DARTS_OPERATIONS]
        supernet = nasnet_super_nets["GDAS" if space == "darts" else "GDAS_FRC"]
        network = supernet(_WIDTH, 2, 4, 4, 3, _CLASSES, operations, False, False)
    weights, tables = network.to(DEVICE).get_weights(), network.get_alphas()
    sgd = torch.optim.SGD(weights, 0.025, momentum=0.9, weight_decay=5e-4, nesterov=True)
    adam = torch.optim.Adam(tables, 3e-4, betas=(0.5, 0.999), weight_decay=1e-3)
    layout = torch.channels_last if easy else torch.contiguous_format
    images = torch.randn(_BATCH, 3, _SIZE, _SIZE).to(DEVICE, memory_format=layout)  # the peer is spared all loading
    labels, steps = torch.randint(_CLASSES, (_BATCH,), device=DEVICE), itertools.count()

    def work(autocast: bool) -> None:
        for step in itertools.islice(steps, _STEPS):
            drawn = forced_logits(step, (sum(map(len, tables)), tables[0].shape[1]))
            for table, rows in zip(tables, np.split(drawn, len(tables)), strict=True):
                table.data.copy_(torch.from_numpy(rows))
            for optimiser in (sgd, adam):
                optimiser.zero_grad()
                with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
                    loss = F.cross_entropy(network(images)[1], labels)
                loss.backward()
                if optimiser is sgd:
                    nn.utils.clip_grad_norm_(weights, 5)
                optimiser.step()

    with peer_settings(network, work, easy) as timed:
        steps = itertools.count()  # choosing the precision has used some
        yield timed


@contextmanager
def ours(space: str, data: Path) -> Iterator[Callable[[], None]]:
    images, settings = read_dataset(data).train, GdasSettings(warm_up=0)
    skeleton = published_network(
        _CELLS[space], images.classes, _SIZE, _SIZE, width=_WIDTH, depth=None if space == "nb201" else 2
    )
    network = skeleton.supernet()
    if space != "nb201":  # the authors' package has one normal cell fewer in each of the later stages
        del network.cells[7], network.cells[4]
    choices, state = Choices(network), TrainingState(progress=0.1)
    recipe = RECIPES[settings.search_recipe].replace(batch_size=_BATCH)
    trainer = Trainer(images, recipe, ("mirror", "shift"), backend=our_backend(images))
    search = GumbelSearch(choices, _SIZE, trainer, settings, lambda logits: forced_logits(state.step, logits.shape))
    if search.for_weights.batch_size < _BATCH:
        raise ArchloomError(f"{data} has too few images for batches of {_BATCH}.")

    def work() -> None:
        for _ in range(_STEPS):
            search.advance(optimiser, state)
            state.step += 1

    with trainer.backend.running(network.train()):
        optimiser = make_optimiser(network, recipe)
        optimiser.set_learning_rate(0.1)
        yield work


def run(data: Path | None, only: str) -> dict[str, Any]:
    package, data, cases = _authors_package(), data or generated_images(1000, _SIZE, _SIZE), {}
    print(f"A round is {_STEPS} steps at width {_WIDTH} and batch {_BATCH}.\n{HEADING}")
    for space in _CELLS:
        if only in space:
            plain, easy = (partial(peer, space, package, easy) for easy in (False, True))
            workloads = {"plain": plain, "easy": easy, "ours": partial(ours, space, data)}
            cases[space] = compare_with_peer(space, workloads, _ROUNDS)
    return ratios_of(cases)
