"""Training a language model, by truncated backpropagation through streams of text."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from archloom.clock import Duration
from archloom.data.resident import to_device
from archloom.records.result import TrainingSummary
from archloom.tasks.language.corpus import as_streams
from archloom.tasks.language.network import LanguageNetwork
from archloom.training.checkpoints import Checkpoint, TrainingState
from archloom.training.loop import Loop
from archloom.training.optimiser import Optimiser

WINDOW = 35  # steps of backpropagation
_SLOWNESS = 1e-3  # the weight of the squared change from one output to the next
PAPER_PARAMS_A_TOKEN, _EPOCHS_TO_FULL_DROPOUT = 25, 50
_LOOKS, _FEWEST_EPOCHS_TO_OVERFIT, VALIDATED_TOKENS, _STREAMS = 10, 3, 20_000, 32


@dataclass(frozen=True)
class Windows:
    """A text. Its length counts windows of backpropagation, which are the examples of the training."""

    tokens: np.ndarray
    words: int

    def __len__(self) -> int:
        return len(self.tokens) // WINDOW

    @cached_property
    def frequencies(self) -> np.ndarray:
        counts = np.bincount(self.tokens, minlength=self.words) + 0.1
        return counts / counts.sum()


class Targets(NamedTuple):
    wanted: Tensor  # positions among the candidates
    candidates: Tensor | None  # words; None for all
    log_probabilities: Tensor | None  # of being a candidate
    epoch: float


@dataclass(frozen=True)
class TextTrainer(Loop[Windows]):
    """Each stream starts at its own place and goes round the text, handing its state from step to step."""

    state: Tensor = field(kw_only=True)
    validation: np.ndarray | None = field(default=None, kw_only=True)  # tokens; `train` keeps the weights best on them

    def carried(self) -> dict[str, Tensor]:
        return {"state": self.state}

    def halves(self) -> tuple[Self, Self]:
        first, second = (
            replace(self, examples=Windows(half, self.examples.words), state=self.state.clone())
            for half in np.array_split(self.examples.tokens, 2)
        )
        return first, second

    def batch(self, step: int, size: int) -> tuple[Tensor, Targets]:
        tokens, streams = self.examples.tokens, self.batch_size * self.ranks
        starts = (self.rank * self.batch_size + np.arange(self.batch_size)) * len(tokens) // streams
        window = tokens[(starts + step * size + np.arange(size + 1)[:, None]) % len(tokens)].astype(np.int64)
        epoch, wanted = step * size * streams / len(tokens), window[1:].ravel()
        share = self.recipe.sampled_words / self.examples.words
        # A sampled softmax: the batch's own words and some others, each discounted by its probability of being there.
        probabilities = 1 - (1 - share) * (1 - self.examples.frequencies) ** len(wanted)
        moved = partial(to_device, device=self.backend.device)
        if not share or probabilities.mean() > 0.5:
            return moved(window[:-1]), Targets(moved(wanted), None, None, epoch)
        is_candidate = np.random.default_rng([self.seed, 1, self.turn(step)]).random(len(probabilities)) < share
        is_candidate[wanted] = True
        positions, candidates = is_candidate.cumsum()[wanted] - 1, np.flatnonzero(is_candidate)
        log_probabilities = np.log(probabilities[is_candidate], dtype="f")
        return moved(window[:-1]), Targets(moved(positions), moved(candidates), moved(log_probabilities), epoch)

    def loss(self, network: LanguageNetwork, inputs: Tensor, targets: Targets) -> Tensor:
        network.dropout = self._dropout(network, targets.epoch)
        with self.backend.autocast():
            outputs, dropped, state = network.read(inputs, self.state[: self.batch_size].clone())
            weights, bias = network.embedding.weight, cast(Tensor, network.bias)
            if targets.candidates is not None and targets.log_probabilities is not None:
                weights = network.embedding(targets.candidates)
                bias = bias[targets.candidates] - targets.log_probabilities
            loss = F.cross_entropy(F.linear(dropped.flatten(0, 1), weights, bias), targets.wanted)
        self.state[: self.batch_size] = state.detach()
        return loss + _SLOWNESS * outputs.diff(dim=0).square().mean()

    def _dropout(self, network: LanguageNetwork, epoch: float) -> float:
        """The share of the paper's rates to use now. They suit a large network that knows its text well."""
        if self.recipe.dropout is not None:
            return self.recipe.dropout
        size = sum(each.numel() for each in network.parameters()) / len(self.examples.tokens) / PAPER_PARAMS_A_TOKEN
        return min(1, epoch / _EPOCHS_TO_FULL_DROPOUT) ** 0.5 * min(1, size) ** 0.25

    @torch.no_grad()
    def started(self, network: LanguageNetwork) -> LanguageNetwork:
        """Sets the network's bias to how common each word is, and returns the network."""
        network.bias.copy_(torch.from_numpy(np.log(self.examples.frequencies * self.examples.words)))
        return network

    def train(
        self, network: Any, size: int, duration: Duration, checkpoint: Checkpoint | None = None, description: str = ""
    ) -> TrainingSummary:
        """Trains on windows of `size` tokens. A small text is soon memorised, so the best weights are kept."""
        best = parameters_to_vector(network.parameters()).detach().cpu()
        losses = torch.full((_LOOKS + 1,), math.inf)

        def look(number: int) -> None:
            assert self.validation is not None
            losses[number] = (loss := min(validation_loss(network, self.validation[:VALIDATED_TOKENS]), 1e9))
            if loss <= losses.min() + 1e-6:
                best.copy_(parameters_to_vector(network.parameters()).detach())

        def take_the_best() -> None:
            if losses.isfinite().any():
                look(_LOOKS)
                vector_to_parameters(best.to(self.backend.device), network.parameters())

        def advance(optimiser: Optimiser, state: TrainingState) -> Tensor:
            due = int(state.progress * _LOOKS)
            if self.validation is not None and self.epochs(state) >= _FEWEST_EPOCHS_TO_OVERFIT and losses[due].isinf():
                look(due)
                network.train()
            return self.step(network, optimiser, *self.batch(state.step, size))

        checkpoint = checkpoint and replace(checkpoint, extras={"best": best, "losses": losses})
        try:
            summary = self.summary(network, self.fit(network, advance, duration, checkpoint, description))
        except KeyboardInterrupt:  # the checkpoint is saved, and the network is about to be written as it is
            take_the_best()
            raise
        take_the_best()
        network.eval()
        return summary


@torch.no_grad()
def validation_loss(network: LanguageNetwork, tokens: np.ndarray) -> float:
    streams = min(_STREAMS, 1 + len(tokens) // 500)
    inputs, targets = (to_device(each, network.bias.device) for each in as_streams(tokens, streams))
    state, total = network.eval().start(streams), network.bias.new_zeros(())
    for words, wanted in zip(inputs.split(WINDOW), targets.split(WINDOW), strict=True):
        outputs, _, state = network.read(words, state)
        logits = network.decode(outputs.flatten(0, 1))
        total += F.cross_entropy(logits, wanted.flatten(), ignore_index=-1, reduction="sum")
    return float(total.nan_to_num(math.inf)) / len(tokens)
