"""Distillation: while it learns the labels, a network also learns to predict a larger model's features.

The features are computed once, on unaltered images. They say far more about an image than its label does.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from archloom.data.resident import to_device
from archloom.nn.layers import last_to_run

_WEIGHT = 6  # of the mean squared error on standardised features, beside the cross-entropy
_VARIANCE_FLOOR = 1e-8
_CHUNK = 8192  # rows in float32 at a time


@dataclass(frozen=True)
class TeacherTargets:
    teacher: str
    places: Tensor  # for each row of the image store, its row in `features`, or -1
    features: Tensor

    @classmethod
    def of(cls, teacher: str, rows: np.ndarray, features: Tensor, stored_images: int) -> TeacherTargets:
        places, sample = torch.full((stored_images,), -1), features[:_CHUNK].float()
        places[rows] = torch.arange(len(rows))
        mean, scale = sample.mean(0), (sample.var(0) + _VARIANCE_FLOOR).rsqrt()
        return cls(teacher, places, torch.cat([((each - mean) * scale).half() for each in features.split(_CHUNK)]))


class Student(nn.ModuleList):
    """A network, and a linear layer on what its classifier reads that exists during training only."""

    def __init__(self, network: nn.Module, classifier: nn.Linear, targets: TeacherTargets) -> None:
        super().__init__([network, nn.Linear(classifier.in_features, targets.features.shape[1])])
        nn.init.normal_(self[1].get_parameter("weight"), std=0.02)
        self._targets, self._classifier = targets, [classifier]  # in a list, or it would be a child twice
        self._read: list[Tensor] = []

    @classmethod
    def of(cls, network: nn.Module, size: int, targets: TeacherTargets | None) -> Student | None:
        classifier = last_to_run(network, size, nn.Linear) if targets else None
        return cls(network, classifier, targets) if targets and isinstance(classifier, nn.Linear) else None

    def forward(self, images: Tensor) -> Tensor:
        with self._classifier[0].register_forward_pre_hook(lambda _, inputs: self._read.append(inputs[0])):
            return self[0](images)

    def loss(self, rows: np.ndarray) -> Tensor:
        """The distillation loss of the last batch, which held these rows of the image store. Some have no target."""
        places, predicted = self._targets.places[rows], self[1](self._read[-1].float().flatten(1))
        self._read.clear()
        wanted, known = (to_device(each, predicted.device) for each in (self._targets.features[places], places >= 0))
        return _WEIGHT * ((predicted - wanted).square().mean(1) * known).sum() / known.sum().clamp(min=1)
