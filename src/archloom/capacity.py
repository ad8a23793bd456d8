"""How much memory there is, and what a cache may take of it."""

import sys
from functools import cache

import psutil
import torch

from archloom.cgroups import memory_limits

_SHARE_FOR_A_CACHE = 1 / 16


def total_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _host_memory()


def cache_bytes(wanted: int) -> int:
    return min(wanted, int(_SHARE_FOR_A_CACHE * _host_memory()))


@cache
def _host_memory() -> int:
    """The machine's memory, or less under a limit on the process or its container."""
    limits = [psutil.virtual_memory().total, *memory_limits()]
    if sys.platform == "linux":
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_DATA, psutil.RLIMIT_AS)]
    return min(each for each in limits if each > 0)
