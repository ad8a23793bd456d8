"""The backend for an NVIDIA GPU."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from archloom.backends.backend import Backend
from archloom.backends.cuda.layers import corrected_forwards
from archloom.backends.cuda.recorder import Recorder
from archloom.backends.patching import patched, uses_kernels


@dataclass(frozen=True)
class CudaBackend(Backend):
    networks_in_a_group = 16
    evaluation_batch = 256
    reference_sizes = (64, 224)

    @property
    def name(self) -> str:
        return "-".join(re.findall(r"\w+", torch.cuda.get_device_name(self.device)))

    def has_bfloat16(self) -> bool:
        return torch.cuda.is_bf16_supported(including_emulation=False)

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        with patched(corrected_forwards(self.place(network))):
            yield

    def recorder(self) -> Recorder | None:
        return Recorder() if uses_kernels() else None

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.cuda.manual_seed(seed)

    @contextmanager
    def forked_rng(self) -> Iterator[None]:
        with torch.random.fork_rng([self.device]):
            yield

    def synchronise(self) -> None:
        torch.cuda.synchronize(self.device)
