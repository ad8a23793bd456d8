"""Which device this process works on, and in which precision."""

from dataclasses import replace
from functools import cache

import torch

from archloom.backends.backend import Backend
from archloom.backends.cpu.backend import CpuBackend
from archloom.backends.cuda import CudaBackend
from archloom.errors import ArchloomError, first_line
from archloom.progress import say

_say_once = cache(say)
_BACKENDS = {"cpu": CpuBackend, "cuda": CudaBackend}


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ArchloomError("--device cuda was asked for, but PyTorch finds no GPU. Use --device cpu or auto.")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:  # this build of PyTorch has no kernels for it, or another process holds it
        cause = f"PyTorch cannot use the GPU ({first_line(error)})"
        if name == "cuda":
            raise ArchloomError(f"{cause}. Free it, install a PyTorch that suits it, or use --device cpu.") from error
        _say_once(f"{cause}, so the CPU is used.")
        return torch.device("cpu")
    return torch.device("cuda")


def backend_on(device: torch.device, precision: torch.dtype = torch.float32) -> Backend:
    return _BACKENDS.get(device.type, Backend)(device, precision)


def choose_backend(device: str, precision: str = "auto") -> Backend:
    """From the user's two settings, without timing anything."""
    backend = backend_on(choose_device(device))
    if precision == "auto":
        precision = "bfloat16" if backend.device.type == "cuda" and backend.has_bfloat16() else "float32"
    return replace(backend, precision=getattr(torch, precision))


def moved(backend: Backend, device: torch.device) -> Backend:
    """The backend for a job that a worker runs on `device`. A GPU's bfloat16 would be slow on most CPUs."""
    return backend_on(device, torch.float32 if device.type == "cpu" != backend.device.type else backend.precision)
