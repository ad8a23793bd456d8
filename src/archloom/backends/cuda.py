"""The backend for an NVIDIA GPU."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from archloom.backends.backend import Backend


@dataclass(frozen=True)
class CudaBackend(Backend):
    evaluation_batch = 256
    reference_sizes = (64, 224)

    @property
    def name(self) -> str:
        return "-".join(re.findall(r"\w+", torch.cuda.get_device_name(self.device)))

    def has_bfloat16(self) -> bool:
        return torch.cuda.is_bf16_supported(including_emulation=False)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.cuda.manual_seed(seed)

    @contextmanager
    def forked_rng(self) -> Iterator[None]:
        with torch.random.fork_rng([self.device]):
            yield

    def synchronise(self) -> None:
        torch.cuda.synchronize(self.device)
