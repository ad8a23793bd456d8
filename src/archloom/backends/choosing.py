"""Which device this process works on, and in which precision."""

from dataclasses import replace

import torch

from archloom.backends.backend import Backend
from archloom.backends.cpu.backend import CpuBackend
from archloom.backends.cuda.backend import CudaBackend
from archloom.errors import ArchloomError

_BACKENDS = {"cpu": CpuBackend, "cuda": CudaBackend}


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise ArchloomError("--device cuda was asked for, but PyTorch finds no GPU. Use --device cpu or auto.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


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
