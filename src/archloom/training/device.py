"""Setting up the allocator, the matrix products and a network for fast work."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from torch import nn

from archloom.nn.acceleration import accelerated

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's numbers for mallopt
_allocator_users = 0


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning large blocks, which every training step would fault in again page by page."""
    global _allocator_users
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    _allocator_users += 1
    try:
        yield
    finally:
        _allocator_users -= 1
        if not _allocator_users:
            # The old values cannot be read. These are where glibc's own tuning settles in a process that uses torch.
            libc.mallopt(_MMAP_MAX, 65536)
            libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
            libc.malloc_trim(0)


@contextmanager
def _products_in_onednn() -> Iterator[None]:
    """PyTorch hands float32 products to oneDNN only if it may round them, which oneDNN does only on Intel's AMX."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@cache
def _onednn_is_faster_and_exact() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, which halves its speed."""
    processor = torch.cpu.get_capabilities()
    if not (processor.get("avx512_f") and "AMD" in processor.get("cpu_name", "")):
        return False
    finer_than_bfloat16 = torch.full((256, 256), 1 + 2**-12)
    with _products_in_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(finer_than_bfloat16 @ torch.eye(256), finer_than_bfloat16)


def place(network: nn.Module, device: torch.device) -> nn.Module:
    # Module.to would ask this layout of a Conv3d's weights too, and fail.
    return network._apply(lambda t: t.to(device, memory_format=torch.channels_last) if t.dim() == 4 else t.to(device))


def computing_in(precision: torch.dtype, device: torch.device) -> torch.autocast:
    is_low = precision == torch.bfloat16
    torch.clear_autocast_cache()  # inside another autocast, even a disabled one, it would keep the first step's weights
    return torch.autocast(device.type if is_low else "cpu", torch.bfloat16, enabled=is_low)


def moved_precision(precision: torch.dtype, source: torch.device, target: torch.device) -> torch.dtype:
    """What was chosen for a GPU would be slow on most CPUs."""
    return torch.float32 if target.type == "cpu" != source.type else precision


@contextmanager
def running_fast(network: nn.Module, device: torch.device) -> Iterator[None]:
    products = _products_in_onednn() if device.type == "cpu" and _onednn_is_faster_and_exact() else nullcontext()
    with keeping_freed_memory(), products, accelerated(place(network, device)):
        yield
