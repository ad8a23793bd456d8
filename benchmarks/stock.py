"""The rival of the whole product: a stock timm model, picked and fine-tuned in plain PyTorch."""

import bisect
import io
import itertools
import math
import statistics
import time
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

from archloom.inference.session import INPUT, measure_latency
from archloom.training.ridge import best_inverse_temperature
from benchmarks.easy import autocast_wins

_SIZES = range(32, 225, 16)
# In short runs of MobileNetV3-Small on two data sets, a head at 1e-2 or a body at 3e-3 did far worse.
_RATES, _HEAD_RATE = (3e-4, 1e-3), 1e-3
_BATCH, _SHORT_STEPS, _CALIBRATION_BATCHES, _WARM_UP = 32, 80, 16, 0.1
_INVERSE_TEMPERATURES = torch.logspace(-1, 2, 19)
_MOST_VALIDATION_IMAGES = 1000
_FLIPS = {
    "mirror": transforms.RandomHorizontalFlip(),
    "upside_down": transforms.RandomVerticalFlip(),
    "transpose": transforms.RandomApply([lambda image: image.transpose(Image.Transpose.TRANSPOSE)]),
}

Labelled = Sequence[tuple[Image.Image, int]]


@dataclass(frozen=True)
class Pick:
    name: str
    size: int
    rate: float = _RATES[0]

    def build(self, classes: int, pretrained: bool = True) -> nn.Module:
        fixed = {"img_size": self.size} if timm.models.get_pretrained_cfg(self.name).fixed_input_size else {}
        network = timm.create_model(self.name, pretrained=pretrained, num_classes=classes, **fixed)
        for parameter in network.get_classifier().parameters():
            nn.init.zeros_(parameter)
        return network


class _Transformed(torch.utils.data.Dataset):
    def __init__(self, images: Labelled, pick: Pick, steps: list[Any]) -> None:
        config = timm.models.get_pretrained_cfg(pick.name)
        self.images = images
        self.transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize(config.mean, config.std)]
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image, label = self.images[index]
        return self.transform(image), label


@cache
def latency_ms(pick: Pick, classes: int) -> float:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network, image = pick.build(classes).eval(), torch.zeros(1, 3, pick.size, pick.size)
        nn.init.normal_(network.get_classifier().weight)
        torch.onnx.export(network, (image,), file, input_names=[INPUT], opset_version=17, dynamo=False)
    return measure_latency(file.getvalue(), rounds=5)


@cache
def gains_from_autocast(pick: Pick, classes: int) -> bool:
    network = pick.build(classes).to(memory_format=torch.channels_last).train()
    images = torch.rand(_BATCH, 3, pick.size, pick.size).contiguous(memory_format=torch.channels_last)

    def work(autocast: bool) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            logits = network(images)
        logits.sum().backward()

    return autocast_wins(work)


def largest_that_fit(names: Collection[str], classes: int, limit_ms: float) -> Iterator[Pick]:
    for name in names:
        picks = [Pick(name, size) for size in _SIZES]
        if latency_ms(picks[0], classes) <= limit_ms:
            yield picks[bisect.bisect(picks, limit_ms, key=lambda pick: latency_ms(pick, classes)) - 1]


def in_memory(root: Path, files: Sequence[tuple[str, int]]) -> Labelled:
    images = [(Image.open(root / path).convert("RGB"), label) for path, label in files]
    for image, _ in images:
        image.thumbnail((320, 320))
    return images


@dataclass(frozen=True)
class Engineer:
    train: Labelled
    validation: Labelled
    classes: int
    flips: Collection[str]  # those that suit the images, which an engineer would see by looking at them

    def choose(self, picks: Sequence[Pick]) -> tuple[Pick, dict[str, float]]:
        """The model by short runs, and then its learning rate. The loss is that at the best temperature."""
        held_out = self.validation[:: math.ceil(len(self.validation) / _MOST_VALIDATION_IMAGES)]
        labels, losses = torch.tensor([label for _, label in held_out]), {}

        def try_out(pick: Pick) -> None:
            network, _ = self.fine_tune(pick, steps=_SHORT_STEPS)
            losses[pick] = best_inverse_temperature(
                self.logits(network, pick, held_out).nan_to_num(), labels, _INVERSE_TEMPERATURES
            )[1]

        for pick in picks:
            try_out(pick)
        for rate in _RATES[1:]:
            try_out(replace(min(losses, key=losses.get), rate=rate))
        return min(losses, key=losses.get), {str(pick): loss for pick, loss in losses.items()}

    def fine_tune(self, pick: Pick, steps: float = math.inf, seconds: float = math.inf) -> tuple[nn.Module, float]:
        """The network and its epochs. Only the steps count against the seconds."""
        autocast = gains_from_autocast(Pick(pick.name, pick.size), self.classes)
        torch.manual_seed(0)
        network = pick.build(self.classes).to(memory_format=torch.channels_last).train()
        head = list(network.get_classifier().parameters())
        body = [each for each in network.parameters() if all(each is not other for other in head)]
        groups = [{"params": body, "peak": pick.rate}, {"params": head, "peak": _HEAD_RATE}]
        optimiser = torch.optim.AdamW(groups, weight_decay=0.02, fused=True)
        crop = transforms.RandomResizedCrop(pick.size, scale=(0.6, 1), ratio=self._aspects())
        augmented = _Transformed(self.train, pick, [crop, *(_FLIPS[name] for name in self.flips)])
        loader = DataLoader(augmented, min(_BATCH, len(augmented)), shuffle=True, drop_last=True)
        started = time.monotonic()
        for step, (images, labels) in enumerate(itertools.chain.from_iterable(itertools.repeat(loader))):
            progress = max(step / steps, (time.monotonic() - started) / seconds)
            if progress >= 1:
                break
            falling = (1 + math.cos(math.pi * max(0, progress - _WARM_UP) / (1 - _WARM_UP))) / 2
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * min(0.05 + progress / _WARM_UP, falling)
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                logits = network(images.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            F.cross_entropy(logits.float(), labels, label_smoothing=0.1).backward()
            optimiser.step()
        plain = DataLoader(self._plain(self.train, pick), _BATCH, shuffle=True, drop_last=True)
        torch.optim.swa_utils.update_bn(itertools.islice(plain, _CALIBRATION_BATCHES), network)
        return network.eval(), step * _BATCH / len(self.train)

    @torch.no_grad()
    def logits(self, network: nn.Module, pick: Pick, images: Labelled) -> Tensor:
        batches = DataLoader(self._plain(images, pick), _BATCH)
        return torch.cat([network(batch.contiguous(memory_format=torch.channels_last)) for batch, _ in batches])

    def _aspects(self) -> tuple[float, float]:
        """Around the images' own, so that training stretches them as testing does."""
        usual = statistics.median(image.width / image.height for image, _ in self.train)
        return usual * 3 / 4, usual * 4 / 3

    def _plain(self, images: Labelled, pick: Pick) -> _Transformed:
        return _Transformed(images, pick, [transforms.Resize((pick.size, pick.size))])
