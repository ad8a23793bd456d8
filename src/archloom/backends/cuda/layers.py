"""The layers that a GPU runs otherwise than PyTorch would."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.backends.patching import Forwards, fused_forwards
from archloom.nn.masked import GatheredLinear
from archloom.progress import say


def corrected_forwards(network: nn.Module) -> Forwards:
    """Until mid-2026, CUDA's gradient of a padded average ignored the padding when channels were last."""
    pools = [layer for layer in network.modules() if type(layer) is nn.AvgPool2d and layer.padding not in (0, (0, 0))]
    return {pool: partial(_channels_first_average, pool) for pool in pools}


def _channels_first_average(pool: Any, maps: Tensor) -> Tensor:
    pooled = nn.AvgPool2d.forward(pool, maps.contiguous())
    return pooled.contiguous(memory_format=torch.channels_last) if pooled.dim() == 4 else pooled


def training_forwards(network: nn.Module) -> Forwards:
    """For recorded steps only: Python takes longer to launch a Triton kernel than the kernel saves."""
    forwards: Forwards = {
        layer: partial(_scattered, layer) for layer in network.modules() if type(layer) is GatheredLinear
    }
    if _has_triton():
        from archloom.backends.cuda.kernels.depthwise import depthwise
        from archloom.backends.cuda.kernels.norm import ACTIVATIONS, norm_activate

        forwards |= fused_forwards(network, norm_activate, ACTIVATIONS, depthwise)
    return forwards


@cache
def _has_triton() -> bool:
    """PyTorch brings it on Linux only, and it needs a C compiler and a GPU from 2020 or later."""
    try:
        import triton

        return triton.runtime.driver.active.get_current_target().arch >= 80
    except Exception as error:  # whatever its build step raises
        say(f"Triton cannot run ({str(error).partition(chr(10))[0]}), so training is slower.")
        return False


def _scattered(layer: GatheredLinear, features: Tensor) -> Tensor:
    """On a GPU, one dense product is faster than gathering for many small ones."""
    dense = layer.weight.new_zeros(int(layer.output_sizes.sum()) * features.shape[1])
    dense.index_copy_(0, layer.dense_places, layer.weight.flatten().index_select(0, layer.stored_places))
    return F.linear(features, dense.view(-1, features.shape[1]))
