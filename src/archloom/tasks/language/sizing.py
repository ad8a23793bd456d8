"""How wide a language model may be, under the limits and in the time."""

import bisect
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from archloom.backends.choosing import choose_backend
from archloom.methods.gdas.settings import GdasSettings
from archloom.nn.choice import Choices
from archloom.run.run import Run
from archloom.targets.budget import LATENCY_MARGIN
from archloom.targets.catalogue import DEFAULT_TARGET
from archloom.targets.cost import Cost
from archloom.tasks.language.corpus import Corpus
from archloom.tasks.language.export import step_signature
from archloom.tasks.language.network import PAPER_WIDTH, LanguageNetwork, Recurrent
from archloom.tasks.language.search import supernet
from archloom.tasks.language.trainer import PAPER_PARAMS_A_TOKEN, WINDOW, TextTrainer, Windows
from archloom.training.recipes import LANGUAGE, RECIPES, Recipe

NARROWEST = 8
_LADDER = (NARROWEST, 32, 48, 64, 96, 128, 192, 256, 384, 512, 680, PAPER_WIDTH)
_SEARCH_LADDER = (32, 64, 128, 300)


class Sizing:
    def __init__(self, corpus: Corpus, run: Run) -> None:
        request, self.words, self.target = run.request, corpus.words, DEFAULT_TARGET
        self.backend = choose_backend(request.device, request.training.precision)
        self._budget, self._seed, self._policy = request.budget, request.seed, run.policy.language
        self._windows = Windows(corpus.train, len(corpus.words))
        preset = request.settings(GdasSettings).preset
        self._timed_recipe = (RECIPES["gdas-ptb"] if preset else LANGUAGE).following(request.training)

    def trainer(self, network: LanguageNetwork, recipe: Recipe) -> TextTrainer:
        state = network.start(recipe.batch_size).to(self.backend.device)
        return TextTrainer(self._windows, recipe, seed=self._seed, backend=self.backend, together=True, state=state)

    def cost(self, architecture: Recurrent) -> Cost:
        if self._budget.latency_ms is None:
            return architecture.cost()
        network = architecture.build()
        latency_ms = self.target.latency(self.target.export(network, step_signature(network)), rounds=3)
        return replace(architecture.cost(), latency_ms=latency_ms)

    def within_limits(self, architecture: Recurrent, widest: int) -> int:
        """The largest width up to `widest` that fits the limits, or the narrowest if none does."""

        def widest_of(widths: list[int], cost: Callable[[Recurrent], Cost]) -> int:
            def is_over(width: int) -> bool:
                return bool(self._budget.exceeded_by(cost(architecture.replace(width=width)), LATENCY_MARGIN))

            return widths[max(0, bisect.bisect(widths, False, key=is_over) - 1)]

        counted = widest_of(list(range(NARROWEST, max(widest, NARROWEST) + 1)), Recurrent.cost)
        return widest_of([*range(NARROWEST, counted, NARROWEST), counted], self.cost)

    def worth_training(self, architecture: Recurrent, seconds: float | None) -> int:
        """The largest width that the text can fill and the time can train."""
        has_a_bound = seconds is not None or self._budget.limits()
        widest = PAPER_WIDTH if has_a_bound else self._policy.untimed_width
        for narrower, width in pairwise(_LADDER[1:]):
            params = (wider := architecture.replace(width=width)).cost().params
            if width > widest or params > PAPER_PARAMS_A_TOKEN * len(self._windows.tokens):
                return narrower
            if self._budget.exceeded_by(wider.cost()):
                return width  # `within_limits` finds the last step
            if seconds is not None and self._seconds(wider.build(), self._policy.tokens_a_parameter * params) > seconds:
                return narrower
        return PAPER_WIDTH

    def search_width(self, final_width: int, seconds: float | None) -> int:
        widths = [width for width in _SEARCH_LADDER if width <= final_width] or [final_width]
        if seconds is None:
            return min(widths[-1], self._policy.untimed_search_width)
        for narrower, width in pairwise(widths):
            choices = Choices(network := supernet(len(self.words), width))
            choices.select(choices.middling())
            steps = 2 * self._policy.search_steps  # each has a pass for the weights and one for the logits
            tokens = steps * WINDOW * self.trainer(network, self._timed_recipe).batch_size
            if self._seconds(network, tokens) > seconds:
                return narrower
        return widths[-1]

    def _seconds(self, network: LanguageNetwork, tokens: float) -> float:
        """The time to train on so many tokens."""
        trainer = self.trainer(network, self._timed_recipe)
        seconds = trainer.step_seconds(
            network, lambda optimiser, state: trainer.step(network, optimiser, *trainer.batch(state.step, WINDOW))
        )
        return seconds * tokens / (WINDOW * trainer.batch_size * trainer.ranks)
