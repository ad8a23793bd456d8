"""Other ways to search the space of assemblies, for comparison with the learned partition and router."""

import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from archloom.data.batches import make_batch
from archloom.methods.assemble.method import BlockAssembly
from archloom.methods.assemble.search import Search
from archloom.methods.assemble.space import Space
from archloom.nn.layers import batch_norms
from archloom.searching.routes import Route

_NASWOT_BATCHES, _NASWOT_BATCH_SIZE = 5, 32
_PATIENCE = 20
_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.Hardswish, nn.SiLU, nn.GELU)


def use_batch_statistics(network: nn.Module) -> nn.Module:
    for norm in batch_norms(network.eval()):
        norm.train()
    return network


def random_route(space: Space, rng: np.random.Generator, front: Route | None = None) -> Route | None:
    return space.draw(rng, {donor: np.ones(space.unit_count(donor) + 1) for donor in space.donors}, front)


def learned(method: BlockAssembly, seconds: float, seed: int) -> dict[Route, float]:
    search = Search(method.space, partial(map, method.scorer.scores), seed, seconds, passes=0)
    search.run()
    return search.scores


def random_sampling(method: BlockAssembly, seconds: float, seed: int) -> dict[Route, float]:
    """Uniform draws, with our score, our shared fronts and the same free endings."""
    search = Search(method.space, partial(map, method.scorer.scores), seed, seconds, passes=0)
    while search.spent < 1:
        if route := random_route(method.space, search.rng):
            search.score([route])
    return search.scores


def survey_then_random(method: BlockAssembly, seconds: float, seed: int) -> dict[Route, float]:
    """Our search with only the learning taken out."""
    search = Search(method.space, partial(map, method.scorer.scores), seed, seconds, passes=0)
    search.survey()
    while search.spent < 1:
        if route := random_route(method.space, search.rng):
            search.score([route])
    return search.scores


def greedy_naswot(method: BlockAssembly, seconds: float, seed: int) -> dict[Route, float]:
    """In DeRy's manner: swap blocks at random, keep what raises NASWOT, and restart when stuck."""
    rng, end = np.random.default_rng(seed), time.monotonic() + seconds
    scores: dict[Route, float] = {}
    current, misses = None, 0
    while time.monotonic() < end:
        front = current and Route(current.size, current.blocks[: rng.integers(len(current.blocks)) + 1])
        route = random_route(method.space, rng, front)
        if route is None:
            continue
        if route not in scores:
            scores[route] = naswot(method, route)
        if current is None or scores[route] > scores[current]:
            current, misses = route, 0
        elif (misses := misses + 1) > _PATIENCE:
            current = None
    return scores


def naswot(method: BlockAssembly, route: Route) -> float:
    """With untrained stitches."""
    images = method.scorer.images
    starts = range(0, _NASWOT_BATCHES * _NASWOT_BATCH_SIZE, _NASWOT_BATCH_SIZE)
    batches = [make_batch(images[start : start + _NASWOT_BATCH_SIZE], route.size) for start in starts]
    return naswot_of(method.describe(route).build(method.donors), batches)


@torch.no_grad()
def naswot_of(network: nn.Module, batches: list[Tensor]) -> float:
    """The mean log determinant of how often each pair of images agrees in sign."""
    network = use_batch_statistics(network).to(memory_format=torch.channels_last)
    agreement = torch.zeros(len(batches[0]), len(batches[0]), dtype=torch.float64)

    def add_pattern(layer: nn.Module, inputs: object, output: Tensor) -> None:
        signs = (output.movedim(1, -1) > 0).flatten(1).float() - 0.5
        agreement.add_(2 * (signs @ signs.T) + signs.shape[1] / 2)

    total = 0.0
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, _ACTIVATIONS):
                hooks.enter_context(layer.register_forward_hook(add_pattern))
        for batch in batches:
            agreement.zero_()
            network(batch)
            total += float(agreement.slogdet()[1])
    return total / len(batches)
