"""Where a language model's architecture comes from: the user, or a search."""

from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from archloom.clock import Duration
from archloom.errors import ArchloomError
from archloom.methods.contract import Method, Proposals
from archloom.methods.gdas.settings import RECURRENT, GdasSettings
from archloom.progress import say
from archloom.records.result import SEARCH
from archloom.run.run import Run
from archloom.run.stage import Deadline, State
from archloom.run.trial import Proposal
from archloom.storage import explain
from archloom.targets.cost import Cost
from archloom.tasks.language.naming import PUBLISHED
from archloom.tasks.language.network import PAPER_WIDTH, Recurrent
from archloom.tasks.language.search import search_cell, supernet
from archloom.tasks.language.sizing import NARROWEST, Sizing
from archloom.training.recipes import LANGUAGE, RECIPES, Recipe
from archloom.training.settings import TrainingSettings


class LanguageState(State):
    key = "language"
    width: int | None = None
    is_width_final: bool = False  # whether a run of 0.4.0 has narrowed its model already
    search_width: int | None = None
    closing_seconds: float | None = None


class GivenCell(Method):
    """Proposes the user's cell, at the width of its file or else as wide as the limits allow."""

    name = "train"

    def __init__(self, run: Run, sizing: Sizing) -> None:
        self._run, self._state, self.sizing = run, run.track(LanguageState), sizing
        self.settings = run.request.settings(GdasSettings).for_space(RECURRENT)
        # A search starts from the published cell, which has as many parameters as any other.
        source, words = run.request.architecture or "gdas-rnn", len(sizing.words)
        if Path(source).is_file():
            given = Recurrent.read(Path(source)).replace(words=words)
        else:
            try:
                given = Recurrent(cell=PUBLISHED.get(source.strip().lower(), source), width=PAPER_WIDTH, words=words)
            except ValidationError as error:
                raise ArchloomError(f"Cannot read {source!r}. {explain(error)}.") from None
        if self._state.width is None:
            self._state.width = self.settings.width or (given.width if Path(source).is_file() else self._width(given))
        self.shape = given.replace(width=self._state.width)

    def _width(self, given: Recurrent) -> int:
        return self.sizing.within_limits(given, PAPER_WIDTH)

    def recipe_at(self, width: int) -> Recipe:
        recipe = RECIPES["gdas-ptb"] if self.settings.preset else self._our_recipe(width)
        return recipe.following(self._run.request.training)

    def _our_recipe(self, width: int) -> Recipe:
        """Its rate was tuned at width 96. Every weight of a wider matrix moves the same output, so each moves less."""
        return LANGUAGE.replace(learning_rate=LANGUAGE.learning_rate * min(1, 96 / width) ** 0.5)

    def smallest(self) -> Cost:
        return self.sizing.cost(self.shape.replace(width=NARROWEST))

    def propose(self, deadline: Deadline) -> Proposals:
        return Proposals([Proposal(self.shape, None, self.shape.cost())])


class CellSearch(GivenCell):
    """Proposes the cell that GDAS finds, as wide as the limits allow and the time can train."""

    name = "gdas"

    def __init__(self, run: Run, sizing: Sizing) -> None:
        super().__init__(run, sizing)
        self.seconds = run.plan.search_seconds(self.name, [self.name])

    def _width(self, given: Recurrent) -> int:
        if self.settings.preset:
            return super()._width(given)
        seconds = None if self._run.request.search_only else self._run.plan.training_seconds([self.name])
        return self.sizing.within_limits(given, self.sizing.worth_training(given, seconds))

    def propose(self, deadline: Deadline) -> Proposals:
        # A journal of 0.4.0 has a finished search's record, but no trial.
        record = self._run.journal.searches.get(self.name) or self._search(deadline)
        if record["steps"] < self._run.policy.language.search_steps / 3:
            self._run.note(
                f"The search took only {record['steps']} steps, so its cell is little better than a random draw. "
                "Give it more time."
            )
        found = self.shape.replace(cell=record["cells"][0]["cell"])
        say(f"The cell: {found.cell}")
        return Proposals([Proposal(found, None, found.cost())], record)

    def _search(self, deadline: Deadline) -> dict[str, Any]:
        request, settings, state = self._run.request, self.settings, self._state
        width = settings.search_width or state.search_width or self.sizing.search_width(self.shape.width, self.seconds)
        state.search_width = width
        is_named = "search_recipe" in settings.model_fields_set
        shared = TrainingSettings(**request.training.model_dump(include={"batch_size", "dropout", "sampled_words"}))
        recipe = (RECIPES[settings.search_recipe] if is_named else self._our_recipe(width)).following(shared)
        torch.default_generator.manual_seed(request.seed)
        network = supernet(len(self.sizing.words), width, as_published=settings.preset is not None)
        trainer = self.sizing.trainer(network, recipe)
        epochs = settings.search_epochs or request.epochs or self._run.policy.language.most_search_epochs
        duration, checkpoint = Duration(epochs, deadline.left()), self._run.checkpoint(SEARCH)
        record = search_cell(trainer.started(network), trainer, settings, duration, checkpoint)
        return {**record, "width": width}
