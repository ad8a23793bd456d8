"""Parameters, MACs and training cost, counted on the module itself. They are the same on every target."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from archloom.targets.cost import Cost

# In training, writing and rereading one activation takes about as long as this many multiply-accumulates.
MACS_PER_ACTIVATION = 50


@contextmanager
def counting_macs() -> Iterator[Callable[[], int]]:
    # The counter cannot see into the CPU's fused attention.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        counter.mod_tracker.__exit__()  # its hooks reach every thread, and fail on a view of a parameter, as in PiT
        yield lambda: counter.get_total_flops() // 2


@torch.no_grad()
def count_layer(layer: nn.Module, inputs: Tensor) -> tuple[Cost, Tensor]:
    """The counts for one image, and the layer's output. Puts the layer in evaluation mode."""
    activations: list[int] = []
    hooks = [
        inner.register_forward_hook(lambda _, __, output: activations.append(output.numel()))
        for inner in layer.modules()
        if isinstance(inner, nn.Conv2d | nn.Linear)
    ]
    with counting_macs() as counted:
        output = layer.eval()(inputs)
    for hook in hooks:
        hook.remove()
    macs, params = counted(), sum(parameter.numel() for parameter in layer.parameters())
    return Cost(params, macs, training_cost=macs + MACS_PER_ACTIVATION * sum(activations)), output


def count_network(network: nn.Module, size: int) -> Cost:
    return count_layer(network, torch.zeros(1, 3, size, size, device=next(network.parameters()).device))[0]
