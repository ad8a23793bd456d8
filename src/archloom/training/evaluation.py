"""Running a network over images without training it."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from archloom.backends.backend import Backend
from archloom.data.batches import in_batches, make_batch
from archloom.data.images import ImageSet
from archloom.errors import DivergedError
from archloom.nn.layers import BatchNorm, batch_norms, last_to_run
from archloom.records.result import HeldOut
from archloom.training.ridge import best_inverse_temperature

CALIBRATION_IMAGES, _ADAPTING_IMAGES = 512, 256


@torch.no_grad()
def run_over(network: nn.Module, images: ImageSet, size: int, backend: Backend, always: Collection[str] = ()) -> Tensor:
    """The network's outputs, in whatever mode it is in. The augmentations named in `always` apply to every image."""
    rng = np.random.default_rng(0)
    with backend.running(network), backend.autocast():
        batches = in_batches(images, backend.evaluation_batch)
        return torch.cat([network(make_batch(each, size, always, rng, 1, backend.device)) for each in batches]).cpu()


def calibrate_norms(
    network: nn.Module, images: ImageSet, size: int, backend: Backend, norms: Sequence[nn.Module] | None = None
) -> None:
    """Replace running statistics with plain averages over training images, and end in evaluation mode."""
    network.eval()
    if chosen := [norm for norm in batch_norms(network) if norms is None or norm in norms]:
        with averaging_norms(chosen):
            run_over(network, images.sample(CALIBRATION_IMAGES, seed=0), size, backend.exact)


@torch.no_grad()
def adapt_norms(network: nn.Module, images: ImageSet, size: int, backend: Backend) -> None:
    """Give a trained network's norms the statistics of new images, with weights that leave its outputs as they were.

    Training would otherwise stretch every channel to its usual range, also those that the new images hardly excite, and
    so undo much of what was learned. Norms without weights are simply calibrated.
    """
    norms = batch_norms(network.eval())
    twins = {norm: copy.deepcopy(norm) for norm in norms if norm.affine and norm.track_running_stats}

    def measure(norm: BatchNorm, inputs: tuple[Tensor]) -> None:
        twins[norm](*inputs)

    with ExitStack() as hooks, backend.running(nn.ModuleList(twins.values())):
        hooks.enter_context(averaging_norms(list(twins.values())))
        for norm in twins:
            hooks.enter_context(norm.register_forward_pre_hook(measure))
        with averaging_norms([norm for norm in norms if norm not in twins]):
            run_over(network, images.sample(_ADAPTING_IMAGES, seed=0), size, backend.exact)
    for norm, twin in twins.items():
        _restate(norm, twin.running_mean, twin.running_var)


def _restate(norm: Any, mean: Any, variance: Any) -> None:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    norm.bias += scale * (mean - norm.running_mean)
    norm.weight.copy_(scale * (variance + norm.eps).sqrt())
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)


@contextmanager
def averaging_norms(norms: Sequence[BatchNorm]) -> Iterator[None]:
    """The norms forget their statistics and average those of the batches that they see in the block."""
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train().reset_running_stats()
        norm.momentum = None
    try:
        yield
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum


def validate(network: nn.Module, images: ImageSet, size: int, backend: Backend) -> HeldOut:
    """Returns accuracy and loss. The loss at the best temperature tells networks apart with fewer images."""
    logits, labels = run_over(network.eval(), images, size, backend.exact), torch.from_numpy(images.labels)
    accuracy = int((logits.argmax(1) == labels).sum()) / len(labels)
    factor, loss = best_inverse_temperature(logits.float(), labels, torch.logspace(-0.6, 0.6, 9))
    return HeldOut(accuracy=accuracy, loss=loss, sharpness=factor)


def finite(held_out: HeldOut) -> HeldOut:
    if not math.isfinite(held_out.loss):
        raise DivergedError
    return held_out


@torch.no_grad()
def scale_logits(network: nn.Module, images: Tensor, factor: float) -> None:
    """Multiply the logits through the last layer's weights, unless what follows it would give another result."""
    if (last := last_to_run(network, images.shape[-1], nn.Linear | nn.Conv2d)) is None:
        return
    before, wanted = copy.deepcopy(last.state_dict()), (network(images.clone()) * factor).softmax(1)
    for parameter in last.parameters():
        parameter.mul_(factor)
    if not torch.allclose(network(images.clone()).softmax(1), wanted, atol=1e-3):
        last.load_state_dict(before)
