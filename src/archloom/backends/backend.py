"""What training asks of a device. This class answers in plain PyTorch, and the CPU's and the GPU's add speed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from archloom.clock import fastest_seconds


@dataclass(frozen=True)
class Backend:
    device: torch.device
    precision: torch.dtype = torch.float32
    evaluation_batch: ClassVar[int] = 64
    # The image sizes at which training is timed. Two give the fixed part of a step. On a CPU, that part differs so much
    # between networks that it predicts their speed no better.
    reference_sizes: ClassVar[tuple[int, ...]] = (64,)

    @property
    def name(self) -> str:
        """What tells it from others of another speed on the same machine."""
        return f"{self.device.type}-{torch.get_num_threads()}"

    @property
    def exact(self) -> Self:
        """The same device in float32, for figures that are reported or compared."""
        return replace(self, precision=torch.float32)

    def has_bfloat16(self) -> bool:
        return False

    def place[Network: nn.Module](self, network: Network) -> Network:
        """Moves the network to the device, with channels last."""

        def placed(tensor: Tensor) -> Tensor:
            # Module.to would ask this layout of a Conv3d's weights too, and fail.
            layout = torch.channels_last if tensor.dim() == 4 else torch.preserve_format
            return tensor.to(self.device, memory_format=layout)

        return network._apply(placed)

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        """Within the block, the network is on the device and uses its fast kernels."""
        self.place(network)
        yield

    def autocast(self) -> torch.autocast:
        is_low = self.precision == torch.bfloat16
        torch.clear_autocast_cache()  # inside another autocast, even a disabled one, it would keep stale weights
        return torch.autocast(self.device.type if is_low else "cpu", torch.bfloat16, enabled=is_low)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    @contextmanager
    def forked_rng(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]):
            yield

    def synchronise(self) -> None:
        """Waits until the device has done what it was given."""

    def time(self, work: Callable[[], object], repeats: int = 2) -> float:
        """The seconds of the fastest of a few calls, each until the device has finished."""
        self.synchronise()
        return fastest_seconds(lambda: (work(), self.synchronise()), repeats)  # type: ignore[func-returns-value]
