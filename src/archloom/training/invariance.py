"""Deciding from the data which augmentations leave the labels alone.

Probes are fitted to unaltered images and asked about altered ones. If they then do clearly worse, the alteration
changes what an image shows, as mirroring a digit does, or makes images of a kind that never occurs.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.backends.backend import Backend
from archloom.data.batches import FLIPS
from archloom.data.images import ImageSet
from archloom.nn.layers import last_to_run
from archloom.training.evaluation import run_over
from archloom.training.recipes import Recipe
from archloom.training.ridge import RidgeProbe

_FEWEST_IMAGES, _MOST_CLASSES = 512, 200
_THUMBNAIL = 12
_FLIP_TOLERANCE, _CROP_TOLERANCE = 0.12, 0.25  # shares of what the probes gain over chance
_CLASS_TOLERANCE = 0.5  # the same for a single class, such as the two arrows among forty road signs
_SIGNIFICANT, _SIGNIFICANT_FOR_A_CLASS = 2.5, 4.0  # standard errors
_LEAST_SPREAD = 0.3  # of the losses in a class; a handful of images would often understate it


class Features(nn.Module):
    """What the last linear layer to run reads, or the output if there is none."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self._reader = network, [last_to_run(network, size, nn.Linear)]  # a list, or it is a child twice

    def forward(self, images: Tensor) -> Tensor:
        if (reader := self._reader[0]) is None:
            return self.network(images).flatten(1)
        seen: list[Tensor] = []
        with reader.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.network(images)
        return seen[-1].flatten(1)


class _Thumbnail(nn.Module):
    """Coarse pixels and edges. Pooled features hardly notice where things are; these do."""

    def forward(self, images: Tensor) -> Tensor:
        grey = images.mean(1, keepdim=True)
        slopes = torch.cat([grey.diff(dim=2)[..., 1:], grey.diff(dim=3)[..., 1:, :]], 1)
        edges = F.adaptive_avg_pool2d(torch.cat([slopes, -slopes], 1).relu(), _THUMBNAIL // 2)
        return torch.cat([F.adaptive_avg_pool2d(images, _THUMBNAIL).flatten(1), edges.flatten(1)], 1)


def allowed_augmentations(
    recipe: Recipe, network: nn.Module, images: ImageSet, size: int, backend: Backend, seed: int
) -> tuple[str, ...]:
    """Those of the recipe's augmentations that leave the labels alone, judged on a sample of the images."""
    if not recipe.tests_augmentation:
        return recipe.augmentation
    if images.classes > _MOST_CLASSES:  # a probe needs several images of each
        images = images.of_classes(np.random.default_rng(seed).permutation(images.classes)[:_MOST_CLASSES])
    sample = images.sample(max(_FEWEST_IMAGES, 5 * images.classes), seed)
    return harmless_augmentations(network, sample, size, backend, recipe.augmentation)


def harmless_augmentations(
    network: nn.Module, images: ImageSet, size: int, backend: Backend, among: Sequence[str]
) -> tuple[str, ...]:
    labels = torch.from_numpy(images.labels)
    views: list[nn.Module] = [Features(network, size).eval(), _Thumbnail()]
    look = partial(run_over, images=images, size=size, backend=backend)
    probes = {view: RidgeProbe(look(view), labels, images.classes) for view in views}

    def best_for_each_class(responses: list[Tensor]) -> Tensor:
        """Each image's probability from the view that does best on its class, so that one view may lose a cue."""
        probabilities = torch.stack(
            [probe.probabilities(each) for probe, each in zip(probes.values(), responses, strict=True)]
        )
        best_view = torch.zeros(len(views), images.classes).index_add(1, labels, probabilities).argmax(0)
        return probabilities[best_view[labels], torch.arange(len(labels))]

    before = best_for_each_class([probe.held_out for probe in probes.values()])
    gain = before - labels.bincount()[labels] / len(labels)

    def hurts(augmentation: str) -> bool:
        altered = [probes[view].held_out_on(look(view, always=[augmentation])) for view in views]
        loss = before - best_for_each_class(altered)
        tolerance = _FLIP_TOLERANCE if augmentation in FLIPS else _CROP_TOLERANCE
        return _is_large(loss, tolerance * gain, _SIGNIFICANT) or any(
            _is_large(loss[members], _CLASS_TOLERANCE * gain[members], _SIGNIFICANT_FOR_A_CLASS, _LEAST_SPREAD)
            for members in (labels == label for label in labels.unique())
        )

    return tuple(augmentation for augmentation in among if not hurts(augmentation))


def _is_large(loss: Tensor, tolerated: Tensor, standard_errors: float, least_spread: float = 0) -> bool:
    spread = max(float(loss.std(correction=0)), least_spread)
    return float(loss.mean()) > max(float(tolerated.mean()), standard_errors * spread / len(loss) ** 0.5)
