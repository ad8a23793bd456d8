"""Depthwise convolution, forward and both gradients, against PyTorch's on the same channels-last tensors."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import nn

from archloom.backends.cpu.acceleration import accelerated
from archloom.backends.cpu.backend import keeping_freed_memory
from benchmarks.comparison import ratio, show, sides

SHAPE = (64, 288, 16, 16)
_CALLS, _WARM_HEAP = 3, 600 << 20


@contextmanager
def convolution(kernel: int, stride: int, dilation: int, backward: bool, ours: bool) -> Iterator[Callable[[], None]]:
    channels = SHAPE[1]
    conv = nn.Conv2d(channels, channels, kernel, stride, dilation * (kernel // 2), dilation, channels, bias=False)
    maps = torch.randn(SHAPE).contiguous(memory_format=torch.channels_last).requires_grad_()
    gradient = torch.randn_like(conv(maps))

    def work() -> None:
        for _ in range(_CALLS):
            output = conv(maps)
            if backward:
                torch.autograd.grad(output, (maps, conv.weight), gradient)

    # Every side gets our allocator setting, so that only the kernels differ.
    with keeping_freed_memory(), accelerated(conv) if ours else nullcontext():
        torch.ones(_WARM_HEAP // 4)  # or the heap would still grow in the timed calls, as it does early in a training
        yield work


def run(data: Path | None, only: str) -> dict[str, Any]:
    print(f"{SHAPE}, float32. Our forward and backward: ms, as a multiple of PyTorch's forward, speed-up over its both")
    cases = {}
    with sides() as opened:
        for kernel, stride, dilation in product((3, 5, 7, 9), (1, 2), (1, 2)):
            name = f"kernel{kernel}-stride{stride}-dilation{dilation}"
            if only not in name:
                continue
            side = partial(convolution, kernel, stride, dilation)
            workloads = {"forward": (False, False), "plain": (True, False), "archloom": (True, True)}
            timed = opened.compare({key: partial(side, *flags) for key, flags in workloads.items()}, rounds=5)
            cases[name] = case = {
                "ms": statistics.median(timed["archloom"]["seconds"]) / _CALLS * 1e3,
                "multiple_of_forward": ratio(timed["archloom"], timed["forward"]),
                "speed_up": ratio(timed["plain"], timed["archloom"]),
            }
            print(
                f"{name}  {case['ms']:6.1f}  {show(case['multiple_of_forward'])}  {show(case['speed_up'])}", flush=True
            )
    return {"ratios": {name: case["speed_up"]["median"] for name, case in cases.items()}, "cases": cases}
