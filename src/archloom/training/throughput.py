"""How fast this machine trains, and in which precision."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import timm
import torch
from torch import nn

from archloom.backends.backend import Backend
from archloom.data.batches import CROPS, FLIPS
from archloom.data.images import ImageSet
from archloom.storage import Value
from archloom.targets.counting import count_network
from archloom.targets.timings import settled
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import FINE_TUNING
from archloom.training.trainer import Trainer

_REFERENCE = "mobilenetv3_small_100"
_FORWARD_SHARE, _NOISE, _REPEATS = 0.4, 0.15, 4
_MOST_FIXED = 0.75  # of a step's time; noise could otherwise make any network look free
_UNDERSTATED = {torch.bfloat16: 1.3}  # it gains so much more in most networks than in the small reference


class Throughput(Value):
    """A step's time has a part that grows with the network's training cost, and a fixed part."""

    cost_per_second: float  # in the units of `Cost.training_cost`
    fixed_seconds_an_image: float = 0

    @classmethod
    def through(cls, costs: Sequence[float], seconds: Sequence[float]) -> Self:
        """The line through the first and the last of these timings of an image; or through zero, if there is one."""
        slope = (seconds[-1] - seconds[0]) / (costs[-1] - costs[0]) if len(costs) > 1 else seconds[0] / costs[0]
        fixed = min(max(0, seconds[-1] - slope * costs[-1]), _MOST_FIXED * seconds[-1])
        return cls(cost_per_second=costs[-1] / (seconds[-1] - fixed), fixed_seconds_an_image=fixed)

    def training_seconds(self, training_cost: float, images: float) -> float:
        return (self.fixed_seconds_an_image + training_cost / self.cost_per_second) * images

    def forward_seconds(self, training_cost: float, images: float) -> float:
        return _FORWARD_SHARE * self.training_seconds(training_cost, images)

    def affordable_cost(self, seconds: float, images: float) -> float:
        """The highest training cost at which so many images are trained on in that time."""
        return (
            seconds / images - min(self.fixed_seconds_an_image, _MOST_FIXED * seconds / images)
        ) * self.cost_per_second


def measure_throughput(images: ImageSet, backend: Backend, may_round: bool = False) -> tuple[Backend, Throughput]:
    """Times a few steps of a reference network. With `may_round`, the backend turns to bfloat16 if that is faster."""
    network = timm.create_model(_REFERENCE, num_classes=images.classes)
    costs = [count_network(network, size).training_cost for size in backend.reference_sizes]
    rounding = [replace(backend, precision=torch.bfloat16)] if may_round and backend.has_bfloat16() else []
    times = {
        each: [_seconds_an_image(network, images, size, each) for size in backend.reference_sizes]
        for each in dict.fromkeys([backend, *rounding])
    }
    best = min(times, key=lambda each: times[each][-1] / _UNDERSTATED.get(each.precision, 1))
    return best, Throughput.through(costs, times[best])


def _seconds_an_image(network: nn.Module, images: ImageSet, size: int, backend: Backend) -> float:
    trainer = Trainer(images, FINE_TUNING, FLIPS + CROPS, backend=backend)
    pixels, labels = trainer.batch(0, size)
    repeats = -(-FINE_TUNING.batch_size // len(labels))  # a full batch even from very few images
    pixels, labels = torch.cat([pixels] * repeats), torch.cat([labels] * repeats)
    with backend.running(network.train()):
        seconds = backend.time(
            partial(trainer.step, network, make_optimiser(network, FINE_TUNING), pixels, labels), _REPEATS
        )
    name = f"training-{backend.name}-{str(backend.precision).removeprefix('torch.')}-{size}"
    return settled(name, seconds / len(labels), _NOISE)
