"""The Gumbel search of GDAS: weights and logits are trained in turn, each on its own half of the examples."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from archloom.clock import Duration
from archloom.nn.choice import Choices, Selection
from archloom.nn.gumbel import Draw
from archloom.searching.settings import GumbelSettings
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.loop import Loop
from archloom.training.optimiser import Optimiser
from archloom.workers import distributed

_BETAS, _DECAY = (0.5, 0.999), 1e-3
_PAPER_RATE, _PAPER_STEPS, _HIGHEST_RATE = 3e-4, 100_000, 0.03
_MEMORY_SHARE = 0.1
_SNAPSHOTS = 25


class GumbelSearch:
    def __init__(
        self,
        choices: Choices,
        size: int,
        trainer: Loop[Any],
        settings: GumbelSettings,
        steer: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._choices, self._size, self._settings, self._steer = choices, size, settings, steer
        self.for_weights, self._for_logits = replace(trainer, together=True).halves()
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

    def run(self, duration: Duration, checkpoint: Checkpoint | None) -> TrainingState:
        extras = {"logits": self._logits, "history": self._history, **self._adam.state[self._logits]}
        extras |= {f"{name} for the logits": each for name, each in self._for_logits.carried().items()}
        checkpoint = checkpoint and replace(checkpoint, extras=extras)
        self._snapshot(0)
        return self.for_weights.fit(self._choices.network, self.advance, duration, checkpoint, "Searching")

    def record(self, state: TrainingState, chosen: Selection) -> dict[str, Any]:
        """The search as result.json describes it."""
        described = {}
        for at, (name, labels) in enumerate(zip(self._choices.names, self._choices.labels, strict=True)):
            history, active = self.history[:, at, : len(labels)], list(chosen[at])
            # Over the best rival; below zero where a limit or a rule passed over the likeliest option.
            margin = history[-1, active[0]] - np.delete(history[-1], active).max(initial=0) if active else None
            described[name] = {
                "chosen": labels[active[0]] if active else None,
                "margin": None if margin is None else round(float(margin), 4),
                "probabilities": dict(zip(labels, history.T.round(4).tolist(), strict=True)),
            }
        return {
            "gradient": self._settings.gradient,
            "steps": state.step,
            "epochs": round(self.for_weights.epochs(state), 2),
            "losses": state.mean_losses(),
            "choices": described,
        }

    def advance(self, optimiser: Optimiser, state: TrainingState) -> Tensor:
        network, settings = self._choices.network, self._settings
        rng, logits = np.random.default_rng([self.for_weights.seed, 2, state.step]), self._steer(self.logits)
        self._choices.select(Draw.of(logits, rng).selection)
        loss = self.for_weights.step(network, optimiser, *self.for_weights.batch(state.step, self._size))
        # Untrained convolutions lose to skips and pools, so at first only the weights learn.
        if state.progress >= settings.warm_up:
            first, last = settings.temperature
            temperature = first + (last - first) * (state.progress - settings.warm_up) / (1 - settings.warm_up)
            held_out = partial(self._for_logits.loss, network, *self._for_logits.batch(state.step, self._size))
            gradient = Draw.of(logits, rng).logit_gradient(self._choices, held_out, temperature, settings.gradient)
            self._logits.grad = distributed.averaged(torch.from_numpy(gradient))  # or the ranks would drift apart
            self._suit_adam(steps=(state.step + 1) / max(state.progress, 1e-6))
            self._adam.step()
            self._snapshot(state.progress)
        return loss

    def _suit_adam(self, steps: float) -> None:
        """Suits the logits' optimiser to the length of the search.

        A short search takes longer steps, so that the logits can move as far as in the paper. It also forgets gradient
        sizes sooner: they grow as the temperature falls, and the last few draws would otherwise decide everything.
        """
        rate = self._settings.logit_rate or min(_HIGHEST_RATE, _PAPER_RATE * max(1, _PAPER_STEPS / steps))
        memory = min(_BETAS[1], max(_BETAS[0], 1 - 1 / (_MEMORY_SHARE * steps)))
        self._adam.param_groups[0].update(lr=rate, betas=(_BETAS[0], memory))

    def _snapshot(self, progress: float) -> None:
        self.history[int(progress * _SNAPSHOTS) :] = softmax(self._steer(self.logits), axis=1)
