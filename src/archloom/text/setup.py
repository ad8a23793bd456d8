"""Everything about a run on text that can be decided or refused before its folder is touched."""

from functools import partial
from pathlib import Path

from pydantic import ValidationError

from archloom.backends.choosing import choose_backend
from archloom.cost.budget import LATENCY_MARGIN
from archloom.errors import ArchloomError
from archloom.methods.gdas.settings import RECURRENT
from archloom.pipeline.plan import Plan
from archloom.progress import say
from archloom.runs.journal import Decided
from archloom.storage import explain, is_file
from archloom.text.corpus import Corpus
from archloom.text.export import export_step
from archloom.text.naming import PUBLISHED
from archloom.text.network import PAPER_WIDTH, LanguageNetwork, Recurrent
from archloom.text.predictor import TextPredictor
from archloom.text.result import TextCheck
from archloom.text.sizing import NARROWEST, Sizing
from archloom.text.trainer import LOOKED_AT, TextTrainer, Windows
from archloom.training.recipes import LANGUAGE, RECIPES, Recipe
from archloom.training.settings import TrainingSettings

METHOD = "gdas"
_TUNED_WIDTH = 96
_ALSO_IN_THE_SEARCH = {"batch_size", "dropout", "sampled_words"}
_CLOSING_SECONDS, _SECONDS_A_PARAMETER = 3, 2e-7  # to export and report


class Setup:
    def __init__(self, corpus: Corpus, plan: Plan, decided: Decided, is_new: bool = True) -> None:
        self.corpus, self.plan, self.request = corpus, plan, plan.request
        self.settings = plan.request.gdas.for_space(RECURRENT)
        self._backend = choose_backend(plan.request.device, plan.request.training.precision)
        trainer_for = partial(self.trainer, recipe=self.recipe(PAPER_WIDTH))
        self.sizing = Sizing(self.request.budget, corpus.words, len(corpus.train), trainer_for)
        given = self._given()
        self.shape = given.replace(width=decided.remember("width", partial(self._width, given)))
        if is_new:
            self._require_a_fit(self.shape)
        self.closing_seconds = decided.remember("closing", self._time_the_closing)
        if is_new:
            plan.require(self.closing_seconds, "score the held-out text at this width", spare=3)

    def _given(self) -> Recurrent:
        """For a search, a cell with as many parameters as every other."""
        source, words = self.request.architecture or "gdas-rnn", len(self.corpus.words)
        if is_file(Path(source)):
            return Recurrent.read(Path(source)).replace(words=words)
        try:
            return Recurrent(cell=PUBLISHED.get(source.strip().lower(), source), width=PAPER_WIDTH, words=words)
        except ValidationError as error:
            raise ArchloomError(f"Cannot read {source!r}. {explain(error)}.") from None

    def _width(self, given: Recurrent) -> int:
        source = self.request.architecture
        if self.settings.width or (source and is_file(Path(source))):
            return self.settings.width or given.width
        if source or self.settings.preset:
            return self.sizing.within_limits(given, PAPER_WIDTH)
        seconds = None if self.request.search_only else self.plan.training_seconds([METHOD])
        return self.sizing.within_limits(given, self.sizing.worth_training(given, seconds))

    def width_for(self, found: Recurrent) -> int:
        """A found cell can be slower than the one that the width was chosen with."""
        if not self.request.budget.exceeded_by(self.sizing.cost(found), LATENCY_MARGIN):
            return found.width
        width = self.settings.width or self.sizing.within_limits(found, found.width)
        self._require_a_fit(found.replace(width=width))
        if width < found.width:
            say(f"The found cell times over the limit at width {found.width}, and gets width {width}.")
        return width

    def _require_a_fit(self, architecture: Recurrent) -> None:
        if broken := self.request.budget.exceeded_by(self.sizing.cost(architecture)):
            cure = "Raise the limit" + ", or lower width in [gdas]" * (architecture.width > NARROWEST)
            raise ArchloomError(f"At width {architecture.width}, the model has {' and '.join(broken)}. {cure}.")

    def _time_the_closing(self) -> float:
        if self.plan.seconds_left is None or self.request.search_only:
            return 0
        predictor = TextPredictor(export_step(self.shape.build(), self.corpus.words))
        scored = (self.corpus.validation[:LOOKED_AT], self.corpus.validation, self.corpus.test)
        scoring = sum(predictor.seconds_for(len(each)) for each in scored)
        return _CLOSING_SECONDS + _SECONDS_A_PARAMETER * self.shape.cost().params + 1.2 * scoring

    def recipe(self, width: int) -> Recipe:
        return (RECIPES["gdas-ptb"] if self.settings.preset else _our_recipe(width)).following(self.request.training)

    def search_recipe(self, width: int) -> Recipe:
        is_named = "search_recipe" in self.settings.model_fields_set
        shared = TrainingSettings(**self.request.training.model_dump(include=_ALSO_IN_THE_SEARCH))
        return (RECIPES[self.settings.search_recipe] if is_named else _our_recipe(width)).following(shared)

    def trainer(self, network: LanguageNetwork, recipe: Recipe) -> TextTrainer:
        return TextTrainer(
            Windows(self.corpus.train, len(self.corpus.words)),
            recipe,
            seed=self.request.seed,
            backend=self._backend,
            together=True,
            state=network.start(recipe.batch_size).to(self._backend.device),
        )

    def check(self) -> TextCheck:
        smallest, cost = (self.sizing.cost(each) for each in (self.shape.replace(width=NARROWEST), self.shape))
        return TextCheck(data=self.corpus.summary, smallest=smallest, width=self.shape.width, cost=cost)


def _our_recipe(width: int) -> Recipe:
    """Every weight of a wider matrix moves the same output, so each must move less."""
    return LANGUAGE.replace(learning_rate=LANGUAGE.learning_rate * min(1, _TUNED_WIDTH / width) ** 0.5)
