"""What the kernels share on the torch side: registration and memory layout."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from archloom.backends.cpu.kernels.simd import BFLOAT16, FLOAT32, LANES

_KINDS = {torch.float32: FLOAT32, torch.bfloat16: BFLOAT16}
_library = torch.library.Library("archloom", "DEF")


def register(function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Make `function` the CPU kernel of torch.ops.archloom.<its name>; a call costs far less than `custom_op`'s."""
    name = function.__name__.lstrip("_")
    _library.define(name + torch.library.infer_schema(function, mutates_args=()))
    _library.impl(name, function, "CPU")
    torch.library.register_fake(f"archloom::{name}", fake, lib=_library)
    return getattr(torch.ops.archloom, name).default


def supports(maps: Tensor) -> bool:
    return maps.is_cpu and maps.dtype in _KINDS and maps.dim() == 4 and maps.shape[1] >= LANES and maps.numel() > 0


def kind_of(maps: Tensor) -> Any:
    # The kernels work on raw addresses, so nothing unchecked may reach them.
    if not supports(maps):
        raise ValueError(f"expected float32 or bfloat16 maps with at least {LANES} channels, got {tuple(maps.shape)}")
    return _KINDS[maps.dtype]


def packed(tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """`tensor` as the kernels read it: dense, with channels last, of exactly this type and shape."""
    if tensor.shape != shape:
        raise ValueError(f"expected shape {tuple(shape)}, got {tuple(tensor.shape)}")
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype)
    return tensor.contiguous(memory_format=torch.channels_last if len(shape) == 4 else torch.contiguous_format)


def empty_maps(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)
