"""The CPU's backend: its allocator, its matrix products and its kernels."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from archloom.backends.backend import Backend
from archloom.backends.cpu.acceleration import accelerated, uses_kernels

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
    """Within the block, oneDNN does the float32 matrix products.

    PyTorch hands them over only if they may be rounded to bfloat16, which oneDNN does only on Intel's AMX.
    """
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@cache
def _onednn_is_faster_and_exact() -> bool:
    """Whether to prefer oneDNN to MKL, which leaves AVX-512 unused on AMD's processors and so runs at half speed."""
    processor = torch.cpu.get_capabilities()
    if not (processor.get("avx512_f") and "AMD" in processor.get("cpu_name", "")):
        return False
    finer_than_bfloat16 = torch.full((256, 256), 1 + 2**-12)
    with _products_in_onednn(), torch.autocast("cpu", enabled=False):
        return torch.equal(finer_than_bfloat16 @ torch.eye(256), finer_than_bfloat16)


@dataclass(frozen=True)
class CpuBackend(Backend):
    def has_bfloat16(self) -> bool:
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        products = _products_in_onednn() if uses_kernels() and _onednn_is_faster_and_exact() else nullcontext()
        with keeping_freed_memory(), products, accelerated(self.place(network)):
            yield


CPU = CpuBackend(torch.device("cpu"))
