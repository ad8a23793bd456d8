"""The search: weights and logits take turns, each on its own half of the images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from archloom.methods.gdas.settings import GdasSettings
from archloom.nn.choice import Choices
from archloom.nn.gumbel import Draw
from archloom.runs.clock import Length
from archloom.training.checkpoints import Checkpoint, Position
from archloom.training.loop import Trainer
from archloom.training.optimiser import Optimiser

_BETAS, _DECAY = (0.5, 0.999), 1e-3
_PAPER_RATE, _PAPER_STEPS, _HIGHEST_RATE = 3e-4, 100_000, 0.03
_MEMORY_SHARE = 0.1
_SNAPSHOTS = 25


class Search:
    def __init__(
        self,
        choices: Choices,
        size: int,
        trainer: Trainer,
        settings: GdasSettings,
        steer: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._choices, self._size, self._settings, self._steer = choices, size, settings, steer
        images = trainer.images.sample(len(trainer.images), trainer.seed)
        images = images[np.argsort(images.labels, kind="stable")]  # so that each half has half of every class
        self.for_weights, self._for_logits = (replace(trainer, images=images[half::2]) for half in (0, 1))
        self._logits = torch.from_numpy(np.random.default_rng(trainer.seed).normal(0, 1e-3, choices.offered.shape))
        self._adam = torch.optim.Adam([self._logits], betas=_BETAS, weight_decay=_DECAY)
        moments = {name: torch.zeros_like(self._logits) for name in ("exp_avg", "exp_avg_sq")}
        self._adam.state[self._logits] = {"step": torch.zeros(()), **moments}
        self._history = torch.zeros(_SNAPSHOTS, *choices.offered.shape, dtype=torch.float64)

    @property
    def logits(self) -> np.ndarray:
        return self._logits.numpy()

    @property
    def history(self) -> np.ndarray:
        """The probabilities at the end of each of a few equal stretches."""
        return self._history.numpy()

    def run(self, length: Length, checkpoint: Checkpoint | None) -> Position:
        extras = {"logits": self._logits, "history": self._history, **self._adam.state[self._logits]}
        checkpoint = checkpoint and replace(checkpoint, extras=extras)
        self._snapshot(0)
        return self.for_weights.fit(self._choices.network, self.advance, length, checkpoint, "Searching")

    def advance(self, optimiser: Optimiser, position: Position) -> Tensor:
        network, settings = self._choices.network, self._settings
        rng, logits = np.random.default_rng([self.for_weights.seed, 2, position.step]), self._steer(self.logits)
        self._choices.select(Draw.of(logits, rng).selection)
        loss = self.for_weights.step(network, optimiser, *self.for_weights.batch(position.step, self._size))
        # Untrained convolutions lose to skips and pools, so at first only the weights learn.
        if position.progress >= settings.warm_up:
            first, last = settings.temperature
            temperature = first + (last - first) * (position.progress - settings.warm_up) / (1 - settings.warm_up)
            held_out = partial(self._for_logits.loss, network, *self._for_logits.batch(position.step, self._size))
            gradient = Draw.of(logits, rng).logit_gradient(self._choices, held_out, temperature, settings.gradient)
            self._logits.grad = torch.from_numpy(gradient)
            self._suit_adam(steps=(position.step + 1) / max(position.progress, 1e-6))
            self._adam.step()
            self._snapshot(position.progress)
        return loss

    def _suit_adam(self, steps: float) -> None:
        """To the search's length.

        A short search takes longer steps, so that the logits can move as far as in the paper. It also forgets gradient
        sizes sooner: they grow as the temperature falls, and the last few draws would otherwise decide everything.
        """
        rate = self._settings.logit_rate or min(_HIGHEST_RATE, _PAPER_RATE * max(1, _PAPER_STEPS / steps))
        memory = min(_BETAS[1], max(_BETAS[0], 1 - 1 / (_MEMORY_SHARE * steps)))
        self._adam.param_groups[0].update(lr=rate, betas=(_BETAS[0], memory))

    def _snapshot(self, progress: float) -> None:
        self.history[int(progress * _SNAPSHOTS) :] = softmax(self._steer(self.logits), axis=1)
