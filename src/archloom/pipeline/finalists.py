"""From proposals to a trained winner: admit by real cost, race briefly, then train the best with the time left."""

import math
from dataclasses import replace

import torch
from torch import nn

from archloom.cost.budget import LATENCY_MARGIN
from archloom.cost.measure import measure_cost
from archloom.errors import ArchloomError
from archloom.networks.families import as_architecture
from archloom.networks.weights import load_weights, write_tensors
from archloom.pipeline.estimates import closing_seconds
from archloom.pipeline.setup import Setup
from archloom.progress import say
from archloom.runs.clock import Length
from archloom.runs.ledger import Ledger
from archloom.runs.result import Candidate
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import validate
from archloom.training.invariance import allowed_augmentations
from archloom.training.loop import DivergedError, Trainer
from archloom.training.recipes import Recipe

_SPARE_MEASUREMENTS = 4
_RATE_SHARES = (1, 0.2)  # of the learning rate, for the first attempt at the final training and for the second


class Finalists:
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self._setup, self._ledger = setup, ledger
        self._networks: dict[int, nn.Module] = {}

    def admit(self) -> None:
        """Take the first proposals whose exported files really fit."""
        ledger, budget, wanted = self._ledger, self._setup.task.budget, self._setup.plan.finalists()
        if ledger.journal.finalists:
            return
        admitted: list[int] = []
        underestimate, failures = 1.0, 0
        for candidate in ledger.journal.candidates:
            if len(admitted) == wanted or (admitted and (failures >= _SPARE_MEASUREMENTS or candidate.fallback)):
                break
            is_last = candidate is ledger.journal.candidates[-1]
            hopeless = (candidate.latency_ms or 0) * underestimate > (budget.latency_ms or math.inf)
            if hopeless and failures >= _SPARE_MEASUREMENTS and not is_last:
                continue
            size = candidate.architecture["size"]
            cost = measure_cost(self.network(candidate.id), size, timed=budget.latency_ms is not None)
            broken = budget.exceeded_by(cost, LATENCY_MARGIN)
            failure = " and ".join(broken) or None
            ledger.record(
                candidates=ledger.with_candidate(candidate.id, **cost.limited(), measured=True, failure=failure)
            )
            if broken:
                del self._networks[candidate.id]
                underestimate, failures = (cost.latency_ms or 1) / (candidate.latency_ms or 1), failures + 1
            else:
                admitted.append(candidate.id)
        if not admitted:
            raise ArchloomError(f"No network fits once exported: the last has {failure}. Raise the limit.")
        ledger.record(finalists=tuple(admitted))

    def race(self) -> None:
        ledger, setup = self._ledger, self._setup
        if len(ledger.journal.finalists) == 1:
            return
        length = setup.plan.heat()
        for place, number in enumerate(ledger.journal.finalists, 1):
            candidate = ledger.journal.candidates[number]
            if candidate.validation_loss is not None or candidate.failure:
                continue
            try:
                self._train(number, f"heat-{number}", length, f"Finalist {place} of {len(ledger.journal.finalists)}")
            except (DivergedError, torch.OutOfMemoryError) as error:
                ledger.record(candidates=ledger.with_candidate(number, failure=str(error).splitlines()[0]))
                continue
            accuracy, loss = self.validate(number)
            ledger.record(candidates=ledger.with_candidate(number, validation_accuracy=accuracy, validation_loss=loss))
            say(f"Finalist {place}: {accuracy:.1%} on validation images with {candidate.description}")

    def standings(self) -> list[Candidate]:
        """The finalists that are still in, best first."""
        entrants = [self._ledger.journal.candidates[number] for number in self._ledger.journal.finalists]
        if all(each.failure for each in entrants):
            raise ArchloomError(f"No finalist could be trained. {entrants[0].failure}")
        return sorted((each for each in entrants if not each.failure), key=lambda each: each.validation_loss or 0)

    def train_winner(self) -> None:
        setup, winner = self._setup, self.standings()[0]
        cost = measure_cost(self.network(winner.id), self._size(winner.id), timed=False)
        self._augmentation(winner.id)  # before the time left is read
        closing = closing_seconds(setup.dataset, replace(cost, latency_ms=winner.latency_ms), setup.task.throughput)
        for rate_share in _RATE_SHARES:
            try:
                self._train(winner.id, "final", setup.plan.final(closing), "Training", rate_share)
                break
            except DivergedError:
                say("Training diverged; going back to the weights from before it.")
                del self._networks[winner.id]
                self._ledger.folder.checkpoint("final").unlink(missing_ok=True)
        else:
            self._train(winner.id, "final", Length(seconds=0), "Training")
        if not self._ledger.journal.trainings["final"].epochs:
            say("The network is delivered without its final training. A new run with more --time should do better.")

    def validate(self, number: int) -> tuple[float, float]:
        setup = self._setup
        return validate(self.network(number), setup.dataset.validation, self._size(number), setup.task.device)

    def last_stage(self, number: int) -> str | None:
        """The candidate's latest finished training."""
        done = self._ledger.journal.trainings
        if "final" in done and number == self.standings()[0].id:
            return "final"
        return f"heat-{number}" if f"heat-{number}" in done else None

    def network(self, number: int) -> nn.Module:
        if number not in self._networks:
            torch.default_generator.manual_seed(self._setup.task.seed)
            architecture = as_architecture(self._ledger.journal.candidates[number].architecture)
            network = self._setup.method.initialise(architecture)
            if stage := self.last_stage(number):
                load_weights(network, self._ledger.folder.stage_weights(stage))
            self._networks[number] = network
        return self._networks[number]

    def _size(self, number: int) -> int:
        return self._ledger.journal.candidates[number].architecture["size"]

    def _recipe(self) -> Recipe:
        return self._setup.method.recipe.following(self._setup.plan.request.training)

    def _augmentation(self, number: int) -> tuple[str, ...]:
        task, ledger = self._setup.task, self._ledger
        if ledger.journal.augmentation is None:
            network, size = self.network(number), self._size(number)
            chosen = allowed_augmentations(self._recipe(), network, task.images, size, task.device, task.seed)
            ledger.record(augmentation=chosen)
            say(f"Augmentation: {', '.join(chosen) or 'none'}")
        return ledger.journal.augmentation or ()

    def _train(self, number: int, stage: str, length: Length, description: str, rate_share: float = 1) -> None:
        task, ledger = self._setup.task, self._ledger
        if stage in ledger.journal.trainings:
            return
        network, seed = self.network(number), 2 * task.seed + (stage == "final")
        augmentation, precision = self._augmentation(number), task.throughput.precision
        recipe = self._recipe().replace(learning_rate=rate_share * self._recipe().learning_rate)
        trainer = Trainer(task.images, recipe, augmentation, seed, task.device, precision)
        checkpoint = Checkpoint(ledger.folder.checkpoint(stage), ledger.record)
        summary = trainer.train(network, self._size(number), length, checkpoint, description)
        write_tensors(ledger.folder.stage_weights(stage), network.state_dict())
        ledger.record(trainings={**ledger.journal.trainings, stage: summary})
        checkpoint.path.unlink(missing_ok=True)
