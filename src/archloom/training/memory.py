"""Keeping a training within the memory of its device."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from archloom.capacity import total_memory
from archloom.errors import TrainingError
from archloom.nn.choice import Choice, Choices
from archloom.progress import say

_SHARE_FOR_ACTIVATIONS = 0.5  # the rest is for resident images, gradients and workspace
_COPIES_OF_A_WEIGHT = 4  # with its gradient and the optimiser's two moments
# Only torch's GPU allocator has an exception for it. These are the words of POSIX, Windows, CUDA, and cuBLAS or cuDNN.
_NO_MEMORY = ("allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class MemoryExhaustedError(TrainingError):
    pass


def fitting_batch(network: nn.Module, size: int, wanted: int, device: torch.device) -> int:
    """The wanted batch size, halved until it fits in the whole memory. Free memory would vary from run to run."""
    room = _SHARE_FOR_ACTIVATIONS * total_memory(device)
    room -= _COPIES_OF_A_WEIGHT * sum(each.nbytes for each in network.parameters())
    batch, each_image = wanted, _heaviest_image(network, size)
    while batch >= 4 and batch * each_image > room:
        batch //= 2
    if batch < wanted:
        say(f"Batches of {wanted} would not fit in memory; taking {batch}.")
    return batch


def _heaviest_image(network: nn.Module, size: int) -> float:
    """The bytes for an image. For a supernet, the most among its current selection and its widest."""
    if not any(isinstance(layer, Choice) for layer in network.modules()):
        return _bytes_for_an_image(network, size)
    choices, found = Choices(network), []
    before = tuple(members[0].active for members in choices.members.values())
    shadowed = {shadow.name for shadow in choices.shadows}  # these may have no norm for a set that is never drawn
    widest = tuple(before[at] if name in shadowed else choices.sets(at)[-1] for at, name in enumerate(choices.names))
    for selection in (widest, before):
        choices.select(selection)
        found.append(_bytes_for_an_image(network, size))
    return max(found) * max(choices.most if shadowed else [1])


@torch.enable_grad()
def _bytes_for_an_image(network: nn.Module, size: int) -> float:
    """The bytes that the forward pass keeps for the backward one."""
    weights, kept = {each.untyped_storage().data_ptr() for each in network.parameters()}, dict[int, Tensor]()

    def keep(tensor: Tensor) -> None:
        if (address := tensor.untyped_storage().data_ptr()) not in weights:
            kept[address] = tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        network.eval()(torch.zeros(2, 3, size, size, device=next(network.parameters()).device))
    total = sum(each.untyped_storage().nbytes() for each in kept.values())
    kept.clear()
    return total / 2


@contextmanager
def reporting_exhausted_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(each in str(error) for each in _NO_MEMORY):
            raise MemoryExhaustedError(
                "Training ran out of memory. Free some, or lower the limits or --size."
            ) from error
        raise
