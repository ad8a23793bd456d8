"""How wide a language model may be, under the limits and in the time."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from archloom.cost.budget import LATENCY_MARGIN, Budget, Cost
from archloom.inference.session import measure_latency
from archloom.nn.choice import Choices
from archloom.text.export import export_step
from archloom.text.network import PAPER_WIDTH, LanguageNetwork, Recurrent
from archloom.text.search import supernet
from archloom.text.trainer import WINDOW, TextTrainer

NARROWEST, _UNTIMED_WIDTH = 8, 256
_LADDER = (NARROWEST, 32, 48, 64, 96, 128, 192, 256, 384, 512, 680, PAPER_WIDTH)
_SEARCH_LADDER, _UNTIMED_SEARCH_WIDTH = (32, 64, 128, 300), 64
_TOKENS_A_PARAMETER = 3  # that a training should see
_MOST_PARAMETERS_A_TOKEN = 25  # as the paper has
SEARCH_STEPS, _PASSES_A_SEARCH_STEP = 1500, 2


@dataclass(frozen=True)
class Sizing:
    budget: Budget
    words: list[str]
    tokens: int
    trainer_for: Callable[[LanguageNetwork], TextTrainer]

    def cost(self, architecture: Recurrent) -> Cost:
        if self.budget.latency_ms is None:
            return architecture.cost()
        latency_ms = measure_latency(export_step(architecture.build(), self.words), rounds=3)
        return replace(architecture.cost(), latency_ms=latency_ms)

    def within_limits(self, architecture: Recurrent, widest: int) -> int:
        """The narrowest if none fits."""

        def widest_of(widths: list[int], cost: Callable[[Recurrent], Cost]) -> int:
            def is_over(width: int) -> bool:
                return bool(self.budget.exceeded_by(cost(architecture.replace(width=width)), LATENCY_MARGIN))

            return widths[max(0, bisect.bisect(widths, False, key=is_over) - 1)]

        counted = widest_of(list(range(NARROWEST, max(widest, NARROWEST) + 1)), Recurrent.cost)
        return widest_of([*range(NARROWEST, counted, NARROWEST), counted], self.cost)

    def worth_training(self, architecture: Recurrent, seconds: float | None) -> int:
        """The widest that the text can fill and the time can train."""
        has_a_bound = seconds is not None or self.budget.params or self.budget.macs or self.budget.latency_ms
        widest = PAPER_WIDTH if has_a_bound else _UNTIMED_WIDTH
        for narrower, width in pairwise(_LADDER[1:]):
            params = (wider := architecture.replace(width=width)).cost().params
            if width > widest or params > _MOST_PARAMETERS_A_TOKEN * self.tokens:
                return narrower
            if self.budget.exceeded_by(wider.cost()):
                return width  # `within_limits` finds the last step
            if seconds is not None and self._seconds(wider.build(), _TOKENS_A_PARAMETER * params) > seconds:
                return narrower
        return PAPER_WIDTH

    def search_width(self, final_width: int, seconds: float | None) -> int:
        widths = [width for width in _SEARCH_LADDER if width <= final_width] or [final_width]
        if seconds is None:
            return min(widths[-1], _UNTIMED_SEARCH_WIDTH)
        for narrower, width in pairwise(widths):
            choices = Choices(network := supernet(len(self.words), width))
            choices.select(choices.middling())
            tokens = _PASSES_A_SEARCH_STEP * SEARCH_STEPS * WINDOW * self.trainer_for(network).batch_size
            if self._seconds(network, tokens) > seconds:
                return narrower
        return widths[-1]

    def _seconds(self, network: LanguageNetwork, tokens: float) -> float:
        """To train on so many."""
        trainer = self.trainer_for(network)
        seconds = trainer.step_seconds(
            network, lambda optimiser, state: trainer.step(network, optimiser, *trainer.batch(state.step, WINDOW))
        )
        return seconds * tokens / (WINDOW * trainer.batch_size * trainer.ranks)
