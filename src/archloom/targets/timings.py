"""Timings that are kept for a kind of machine, so that a container with a new host name finds them."""

from pathlib import Path

import onnxruntime
import timm
import torch

from archloom.storage import Document, cache_folder, digest


class _Speed(Document):
    value: float


def tables_folder() -> Path:
    return cache_folder("units-2")


def timings_file(name: str) -> Path:
    """The file for this processor and these libraries. The number of cores does not change one thread's speed."""
    processor = {key: value for key, value in torch.cpu.get_capabilities().items() if not key.startswith("num_")}
    kind = (sorted(processor.items()), onnxruntime.__version__, timm.__version__, str(torch.__version__))
    return tables_folder() / f"{name}-{digest(repr(kind).encode())}.json"


def settled(name: str, measured: float, noise: float) -> float:
    """The figure that was kept earlier, unless `measured` differs from it by more than this share.

    Networks near a limit would otherwise fit in one command and not in the next.
    """
    path = timings_file(name)
    if (earlier := _Speed.cached(path)) and abs(measured - earlier.value) <= noise * earlier.value:
        return earlier.value
    _Speed(value=measured).write(path)
    return measured
