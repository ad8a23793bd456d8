"""How fast this machine trains, and in which precision."""

from dataclasses import replace
from functools import partial

import timm
import torch

from archloom.backends.backend import Backend
from archloom.cost.machine import settled
from archloom.cost.measure import count_network
from archloom.data.batches import CROPS, FLIPS
from archloom.data.images import ImageSet
from archloom.storage import Value
from archloom.training.recipes import FINE_TUNING
from archloom.training.trainer import Trainer

_REFERENCE = "mobilenetv3_small_100"
_FORWARD_SHARE, _NOISE = 0.4, 0.15
_UNDERSTATED = {torch.bfloat16: 1.3}  # it gains so much more in most networks than in the small reference


class Throughput(Value):
    """A step's time has a part that grows with the network's work, and a fixed part."""

    work_per_second: float  # in the units of `Counts.work`
    fixed_seconds_an_image: float = 0

    def training_seconds(self, work: float, images: float) -> float:
        return (self.fixed_seconds_an_image + work / self.work_per_second) * images

    def forward_seconds(self, work: float, images: float) -> float:
        return _FORWARD_SHARE * self.training_seconds(work, images)

    def affordable_work(self, seconds: float, images: float) -> float:
        """The most work an image with which so many images are trained on in that time."""
        return max(seconds / images - self.fixed_seconds_an_image, seconds / images / 4) * self.work_per_second


def measure_throughput(images: ImageSet, backend: Backend, may_round: bool = False) -> tuple[Backend, Throughput]:
    """Times a few steps of a reference network. With `may_round`, the backend turns to bfloat16 if that is faster."""
    size = 64 if backend.device.type == "cpu" else 224
    network = timm.create_model(_REFERENCE, num_classes=images.classes)
    work = count_network(network, size).work
    speeds = {}
    rounding = [replace(backend, precision=torch.bfloat16)] if may_round and backend.has_bfloat16() else []
    with backend.running(network.train()):
        for each in dict.fromkeys([backend, *rounding]):
            trainer = Trainer(images, FINE_TUNING, FLIPS + CROPS, backend=each)
            pixels, labels = trainer.batch(0, size)
            repeats = -(-FINE_TUNING.batch_size // len(labels))  # a full batch even from very few images
            pixels, labels = torch.cat([pixels] * repeats), torch.cat([labels] * repeats)
            seconds = each.time(partial(trainer.step, network, trainer.stepper(network), pixels, labels), 4)
            name = f"training-{each.device.type}-{torch.get_num_threads()}-{str(each.precision).removeprefix('torch.')}"
            speeds[each] = settled(name, work * len(labels) / seconds, _NOISE)
    best = max(speeds, key=lambda each: speeds[each] * _UNDERSTATED.get(each.precision, 1))
    return best, Throughput(work_per_second=speeds[best])
