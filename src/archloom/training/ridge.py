"""A ridge-regression probe, whose leave-one-out answers come in closed form: nothing is trained."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PENALTY = 2.0  # for each standardised feature
_VARIANCE_FLOOR = 1e-4
_INVERSE_TEMPERATURES = torch.logspace(0, 2.6, 14)


class RidgeProbe:
    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        """It is solved on the device that holds the features."""
        features, self.labels = features.float(), labels.to(features.device)
        self._mean, self._scale = features.mean(0), (features.var(0) + _VARIANCE_FLOOR).rsqrt()
        inputs = self._standardise(features)
        count, width = inputs.shape
        targets = F.one_hot(self.labels, classes).float()
        self.intercept = targets.mean(0)

        # `_solved` is (XᵀX + λI)⁻¹Xᵀ transposed, reached through the smaller of the two Gram matrices.
        gram = inputs.T @ inputs if width <= count else inputs @ inputs.T
        gram.diagonal().add_(_PENALTY * width)
        factor = torch.linalg.cholesky(gram)
        self._solved = (
            torch.cholesky_solve(inputs.T, factor).T if width <= count else torch.cholesky_solve(inputs, factor)
        )
        self.weights = self._solved.T @ (targets - self.intercept)
        self._held_out_errors = (targets - self._respond(inputs)) / (1 - self._influence(inputs))
        self.held_out = targets - self._held_out_errors

    def _standardise(self, features: Tensor) -> Tensor:
        return (features.float() - self._mean) * self._scale

    def _respond(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights + self.intercept

    def _influence(self, inputs: Tensor) -> Tensor:
        """How much image i's own label moves the response to row i of `inputs`."""
        return (inputs * self._solved).sum(1, keepdim=True) + 1 / len(inputs)

    def held_out_on(self, variants: Tensor) -> Tensor:
        """The responses to altered copies of the images, each from the probe that never saw its original."""
        inputs = self._standardise(variants)
        return self._respond(inputs) - self._influence(inputs) * self._held_out_errors

    def inverse_temperature(self, smoothing: float = 0) -> float:
        """The factor that turns responses into the best-calibrated logits."""
        return best_inverse_temperature(self.held_out, self.labels, _INVERSE_TEMPERATURES, smoothing)[0]

    def head(self, smoothing: float) -> tuple[Tensor, Tensor]:
        """A weight and bias for standardised features. More confidence than the smoothing allows would be unlearned."""
        inverse_temperature = self.inverse_temperature(smoothing)
        return self.weights.T * inverse_temperature, self.intercept * inverse_temperature

    @torch.no_grad()
    def copy_to(self, layer: nn.Linear, smoothing: float) -> None:
        """Make a layer that reads the same features answer as the probe does."""
        weight, bias = self.head(smoothing)
        layer.weight.copy_(weight * self._scale)
        layer.bias.copy_(bias - weight * self._scale @ self._mean)

    @cached_property
    def _plain_inverse_temperature(self) -> float:
        """That without smoothing. It is kept, as with thousands of classes it takes longer than the fit."""
        return self.inverse_temperature()

    def probabilities(self, responses: Tensor) -> Tensor:
        """The probability given to each image's true class."""
        return (responses * self._plain_inverse_temperature).softmax(1).gather(1, self.labels[:, None])[:, 0]

    def score(self) -> float:
        """The mean held-out probability of the true class: accuracy without its steps, so less noisy."""
        return float(self.probabilities(self.held_out).mean())


def best_inverse_temperature(
    logits: Tensor, labels: Tensor, factors: Tensor, smoothing: float = 0
) -> tuple[float, float]:
    """The factor on the logits with the lowest log loss, and that loss.

    Labels are smoothed by at least one image's worth, or all classifiers without a mistake would tie at certainty.
    """

    def loss(factor: Tensor | float) -> Tensor:
        return F.cross_entropy(logits * factor, labels, label_smoothing=max(smoothing, 1 / (len(labels) + 2)))

    losses = torch.stack([loss(factor) for factor in factors]).log()
    best = int(losses.argmin())
    if not 0 < best < len(factors) - 1:
        return float(factors[best]), float(losses[best].exp())
    # A parabola through the best three, or the score would jump between grid points.
    before, at, after = losses[best - 1 : best + 2]
    steps = torch.nan_to_num((before - after) / (2 * (before - 2 * at + after))).clamp(-1, 1)
    factor = float(factors[best] * (factors[1] / factors[0]) ** steps)
    return factor, float(loss(factor))
