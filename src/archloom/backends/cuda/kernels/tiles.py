"""What the kernels share. Maps with channels last are a matrix of pixels by channels, which is cut into tiles."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# The kernels take the channels in octets, which tells the compiler that it may load 16 bytes at a time.
OCTET, CHANNELS = tl.constexpr(8), tl.constexpr(32)


def supports(maps: Tensor) -> bool:
    is_float = maps.dtype in (torch.float32, torch.bfloat16)
    return is_float and maps.dim() == 4 and maps.shape[1] % OCTET.value == 0 and 0 < maps.numel() < 2**30


def packed(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


def channel_tiles(maps: Tensor) -> int:
    return triton.cdiv(maps.shape[1], CHANNELS.value)


def pixel_count(maps: Tensor) -> int:
    return maps.numel() // maps.shape[1]


@triton.jit
def tile_of_program(octets):
    """This program's place along the pixels, and its channels. Programs that run together share their pixels."""
    tiles = tl.cdiv(octets * OCTET, CHANNELS)
    return tl.program_id(0) // tiles, tl.program_id(0) % tiles * CHANNELS + tl.arange(0, CHANNELS)
