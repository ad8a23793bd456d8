"""The settings that anyone can apply to a peer: channels-last, our allocator setting, and autocast where it wins."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from archloom.data.images import ImageSet
from archloom.training.device import keeping_freed_memory
from archloom.training.throughput import has_bfloat16, measure_throughput

CPU = torch.device("cpu")


@contextmanager
def peer_settings(network: nn.Module, work: Callable[[bool], None], easy: bool) -> Iterator[Callable[[], None]]:
    """`work` is told whether to use autocast."""

    def seconds_with(autocast: bool) -> float:
        work(autocast)
        started = time.perf_counter()
        work(autocast)
        return time.perf_counter() - started

    if not easy:
        yield partial(work, False)
        return
    network.to(memory_format=torch.channels_last)
    with keeping_freed_memory():
        yield partial(work, has_bfloat16(CPU) and min((False, True), key=seconds_with))


def our_precision(images: ImageSet) -> torch.dtype:
    """As a timed run chooses it."""
    precisions = [torch.float32, torch.bfloat16] if has_bfloat16(CPU) else [torch.float32]
    return measure_throughput(images, CPU, precisions).precision
