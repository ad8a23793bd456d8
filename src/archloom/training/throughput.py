"""How fast this machine trains, and in which precision."""

import time
from dataclasses import dataclass

import timm
import torch

from archloom.cost.machine import settled
from archloom.cost.measure import count_network
from archloom.data.batches import CROPS, FLIPS
from archloom.data.images import ImageSet
from archloom.training.device import running_fast
from archloom.training.optimiser import make_optimiser
from archloom.training.recipes import FINE_TUNING
from archloom.training.trainer import Trainer

_REFERENCE = "mobilenetv3_small_100"
_FORWARD_SHARE, _NOISE = 0.4, 0.15
_UNDERSTATED = {torch.bfloat16: 1.3}  # it gains so much more in most networks than in the small reference


@dataclass(frozen=True)
class Throughput:
    precision: torch.dtype
    work_per_second: float  # in the units of `Counts.work`

    def training_seconds(self, work: float, images: float) -> float:
        return work * images / self.work_per_second

    def forward_seconds(self, work: float, images: float) -> float:
        return _FORWARD_SHARE * self.training_seconds(work, images)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def untimed_precision(setting: str, device: torch.device) -> torch.dtype:
    if setting != "auto":
        return getattr(torch, setting)
    return torch.bfloat16 if device.type == "cuda" and has_bfloat16(device) else torch.float32


def measure_throughput(images: ImageSet, device: torch.device, precisions: list[torch.dtype]) -> Throughput:
    """Times a few steps of a reference network."""
    size = 64 if device.type == "cpu" else 224
    network = timm.create_model(_REFERENCE, num_classes=images.classes)
    work, optimiser = count_network(network, size).work, make_optimiser(network, FINE_TUNING)
    speeds = {}
    with running_fast(network.train(), device):
        for precision in precisions:
            trainer, times = Trainer(images, FINE_TUNING, FLIPS + CROPS, device=device, precision=precision), []
            pixels, labels = trainer.batch(0, size)
            repeats = -(-FINE_TUNING.batch_size // len(labels))  # a full batch even from very few images
            pixels, labels = torch.cat([pixels] * repeats), torch.cat([labels] * repeats)
            for _ in range(4):
                started = time.perf_counter()
                float(trainer.step(network, optimiser, pixels, labels))
                times.append(time.perf_counter() - started)
            name = f"training-{device.type}-{torch.get_num_threads()}-{str(precision).removeprefix('torch.')}"
            speeds[precision] = settled(name, work * len(labels) / min(times), _NOISE)
    best = max(speeds, key=lambda precision: speeds[precision] * _UNDERSTATED.get(precision, 1))
    return Throughput(best, speeds[best])
