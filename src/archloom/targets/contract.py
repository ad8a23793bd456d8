"""What a run asks of the runtime that its network is made for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import timm
import torch
from torch import nn

from archloom.exports.signature import Signature
from archloom.storage import write_bytes
from archloom.targets.cost import Cost
from archloom.targets.counting import count_network
from archloom.targets.timings import settled, tables_folder

_REFERENCE, _REFERENCE_SIZE, _REFERENCE_NOISE = "mobilenetv3_small_100", 96, 0.1
_ATTEMPTS = 4

# For a chain of units and an image size: each unit's latency, as a multiple of the reference model's.
UnitTimer = Callable[[Sequence[nn.Module], int], list[float]]


class EarlierTiming(NamedTuple):
    """The latency that a network had before it was trained, and the way to export it as it was then."""

    latency_ms: float
    export: Callable[[], bytes]


class Target(ABC):
    name: ClassVar[str]
    suffix: ClassVar[str]  # of its files

    @abstractmethod
    def export(self, network: nn.Module, signature: Signature, onnx: bytes | None = None) -> bytes:
        """The network as a file for this runtime. It may start from `onnx`, the same network's ONNX file."""

    @abstractmethod
    def run(self, model: bytes, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The file's outputs, in the order of its signature."""

    @abstractmethod
    def latency(self, model: bytes, rounds: int = 10) -> float:
        """Milliseconds for one example. More rounds are more likely to outlast other load on the machine."""

    @abstractmethod
    def relative_latency(self, model: bytes, other: bytes) -> float:
        """The first file's latency over the second's, timed so that other load slows both alike."""

    @abstractmethod
    def unit_timer(self) -> UnitTimer:
        """A timer for the units of pretrained models. It may keep what it exports from one call to the next."""

    def measure(self, network: nn.Module, size: int, timed: bool = True) -> Cost:
        """The cost of an image network. With `timed`, it is exported and has its real latency."""
        cost = count_network(network, size)
        if not timed:
            return cost
        return replace(cost, latency_ms=self.latency(self.export(network, Signature.of_images(size)), rounds=5))

    def reference_model(self) -> bytes:
        """A small network that stored timings are relative to, because a machine's speed drifts."""
        path = tables_folder() / f"reference-{self.name}{self.suffix}"
        if not path.exists():
            with torch.random.fork_rng(devices=[]):
                network = timm.create_model(_REFERENCE, num_classes=10)
            write_bytes(path, self.export(network, Signature.of_images(_REFERENCE_SIZE)))
        return path.read_bytes()

    def reference_ms(self) -> float:
        """The reference model's latency now, or its stored one if that differs only by noise."""
        return settled(f"reference-{self.name}", self.latency(self.reference_model()), _REFERENCE_NOISE)

    def final_latency(
        self, model: bytes, limit_ms: float | None, earlier: EarlierTiming | None
    ) -> tuple[float, list[str]]:
        """The latency that decides whether a trained file is delivered, and any note about it for the user.

        A shared machine can be slow for minutes, which must not cost a trained network. So a file over the limit is
        timed again, and at last against its untrained self.
        """
        for attempt in range(_ATTEMPTS):
            latency_ms = self.latency(model, rounds=10 << attempt)
            if limit_ms is None or latency_ms <= limit_ms:
                return latency_ms, []
        if earlier and limit_ms:
            when_quiet = earlier.latency_ms * self.relative_latency(model, earlier.export())
            if when_quiet <= limit_ms:
                return when_quiet, [
                    f"The machine was busy at the end, and the model took {latency_ms:.3g}ms. Its latency is given "
                    "for the machine as it was earlier in the run. `archloom measure` times it again."
                ]
        return latency_ms, []
