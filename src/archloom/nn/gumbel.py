"""Hard Gumbel sampling of choices, with the straight-through gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from archloom.nn.choice import Choices, Selection

# "selected" scales the sampled option by its one-hot weight. "offset" also adds the other weights, which are zero.
Estimator = Literal["selected", "offset"]


@dataclass(frozen=True)
class Draw:
    """One sample of every choice: the option whose logit is highest after Gumbel noise is added."""

    noisy_logits: np.ndarray  # names by options; -inf where a name has fewer options

    @classmethod
    def of(cls, logits: np.ndarray, rng: np.random.Generator) -> Draw:
        return cls(logits + rng.gumbel(size=logits.shape))

    @property
    def selection(self) -> Selection:
        return tuple((int(index),) for index in self.noisy_logits.argmax(1))

    def logit_gradient(
        self, choices: Choices, loss: Callable[[], Tensor], temperature: float, estimator: Estimator
    ) -> np.ndarray:
        """The gradient of the network's `loss` under this draw. No weight gradient is computed."""
        weights = [each for each in choices.network.parameters() if each.requires_grad]
        shape, device = (len(choices.names), 1 + (estimator == "offset")), weights[0].device if weights else None
        probes = torch.zeros(shape, device=device, requires_grad=True)
        choices.select(self.selection)
        try:
            _attach(choices, list(probes), weights)
            value = loss()
            if value.requires_grad:  # not if the draw has cut every choice off from the output
                value.backward()
        finally:
            _attach(choices, [None] * len(probes), weights)
        slopes = np.zeros(shape) if probes.grad is None else probes.grad.double().cpu().numpy()
        slope = slopes[:, :1] - slopes[:, 1:].sum(1, keepdims=True)
        soft, hard = softmax(self.noisy_logits / temperature, axis=1), choices.indicate(self.selection)
        return slope * (soft * hard).sum(1, keepdims=True) * (hard - soft) / temperature


def _attach(choices: Choices, probes: list[Tensor] | list[None], weights: list[torch.nn.Parameter]) -> None:
    for members, probe in zip(choices.members.values(), probes, strict=True):
        for choice in members:
            vars(choice)["probe"] = probe
    for weight in weights:
        weight.requires_grad = probes[0] is None
