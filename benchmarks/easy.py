"""The settings that anyone can apply to a peer: channels-last, our allocator setting, cuDNN's tuning, and autocast."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from archloom.backends.backend import Backend
from archloom.backends.choosing import backend_on, choose_backend, choose_device
from archloom.backends.cpu.backend import keeping_freed_memory
from archloom.data.images import ImageSet
from archloom.training.throughput import measure_throughput
from benchmarks import DEVICE_VARIABLE
from benchmarks.comparison import finish

DEVICE = choose_device(os.environ.get(DEVICE_VARIABLE, "cpu"))
ON_A_GPU = DEVICE.type == "cuda"


def autocast_wins(work: Callable[[bool], None]) -> bool:
    """`work` is told whether to use autocast."""

    def seconds_with(autocast: bool) -> float:
        started = time.perf_counter()
        work(autocast)
        finish()
        return time.perf_counter() - started

    return backend_on(DEVICE).has_bfloat16() and min((False, True) * 3, key=seconds_with)


@contextmanager
def peer_settings(network: nn.Module, work: Callable[[bool], None], easy: bool) -> Iterator[Callable[[], None]]:
    if not easy:
        yield partial(work, False)
        return
    network.to(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    with keeping_freed_memory():
        yield partial(work, autocast_wins(work))


def our_backend(images: ImageSet) -> Backend:
    """In the precision that a timed run chooses."""
    return measure_throughput(images, choose_backend(DEVICE.type), may_round=True)[0]
