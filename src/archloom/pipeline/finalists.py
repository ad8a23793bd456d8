"""The networks of a run's candidates, with their latest weights, and their training stage by stage."""

from dataclasses import replace

import torch
from torch import nn

from archloom.cost.budget import Cost
from archloom.errors import ArchloomError
from archloom.networks.families import as_architecture
from archloom.networks.weights import is_whole, load_weights, write_tensors
from archloom.nn.layers import trained_params
from archloom.pipeline.ranking import ranked
from archloom.pipeline.setup import Setup, race_images
from archloom.progress import say
from archloom.runs.clock import Duration
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL, Candidate, HeldOut, heat_name
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import validate
from archloom.training.jobs import TrainingJob, TrainingResult
from archloom.training.memory import reporting_exhausted_memory
from archloom.training.recipes import Recipe

_HEAT_SHARE = 0.2  # of the most epochs that are of use


class Finalists:
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self.setup, self.ledger = setup, ledger
        self._networks: dict[int, nn.Module] = {}
        self.admitted: dict[int, Cost] = {}  # by this process; a resumed run may be on another machine
        self.race_images = race_images(setup.dataset)
        done = ledger.journal.trainings
        if damaged := [stage for stage in done if not is_whole(ledger.folder.stage_weights(stage))]:
            ledger.decided.note(f"The weights of {' and '.join(damaged)} were damaged, so earlier ones were used.")
            ledger.record(trainings={stage: each for stage, each in done.items() if stage not in damaged})

    @property
    def entrants(self) -> list[Candidate]:
        return [self.ledger.journal.candidates[number] for number in self.ledger.journal.finalists]

    def standings(self) -> list[Candidate]:
        """The finalists that are still in, best first."""
        entrants = self.entrants
        if all(each.failure for each in entrants):
            for each in entrants:  # the cause may pass, so the same command tries them again
                self.ledger.update(each.id, failure=None)
            raise ArchloomError(f"No finalist could be trained. {entrants[0].failure}")
        alive = (each for each in entrants if not each.failure)
        # A journal of 0.4 has no tie-breaker, and its checkpoint belongs to the finalist with the lowest loss.
        return ranked(alive, len(self.race_images), self.ledger.decided.get("tie-breaker"))

    def last_stage(self, number: int) -> str | None:
        """The candidate's latest finished training."""
        journal = self.ledger.journal
        stages = [heat_name(number, round_) for round_ in range(journal.rounds)]
        stages += [FINAL] if FINAL in journal.trainings and number == self.standings()[0].id else []
        return next((stage for stage in reversed(stages) if stage in journal.trainings), None)

    def untrained(self, candidate: Candidate) -> nn.Module:
        torch.default_generator.manual_seed(self.setup.task.seed)
        return self.setup.methods[candidate.method].initialise(as_architecture(candidate.architecture))

    def network(self, candidate: Candidate) -> nn.Module:
        if candidate.id not in self._networks:
            network = self.untrained(candidate)
            if stage := self.last_stage(candidate.id):
                load_weights(network, self.ledger.folder.stage_weights(stage))
            self._networks[candidate.id] = network
        return self._networks[candidate.id]

    def forget(self, candidate: Candidate) -> None:
        """Frees the network. The next one starts from the last finished training."""
        self._networks.pop(candidate.id, None)

    def validate(self, candidate: Candidate) -> HeldOut:
        return validate(self.network(candidate), self.setup.dataset.validation, candidate.size, self.setup.task.backend)

    def before_joining(self, candidate: Candidate) -> HeldOut | None:
        """What the validation images showed of a network that has since been trained on them."""
        journal, folder = self.ledger.journal, self.ledger.folder
        if candidate.id != self.standings()[0].id:
            return None
        return (journal.trainings.get(FINAL) or Checkpoint(folder.checkpoint(FINAL)).position()).held_out

    def recipe(self, candidate: Candidate) -> Recipe:
        return self.setup.methods[candidate.method].recipe.following(self.setup.plan.request.training)

    def augmentation(self, candidate: Candidate) -> tuple[str, ...]:
        """The test is one of the data, so the first finalist's serves all."""
        task, ledger, recipe = self.setup.task, self.ledger, self.recipe(candidate)
        if ledger.journal.augmentation is None:
            network = self.network(candidate)
            with reporting_exhausted_memory():
                chosen = task.augmentation(task.images, recipe, network, candidate.size)
            ledger.record(augmentation=chosen)
            say(f"Augmentation: {', '.join(chosen) or 'none'}")
        return ledger.journal.augmentation or ()

    def stint(self, candidate: Candidate, stage: str, length: Duration, description: str) -> TrainingJob:
        """As for a heat, which any worker may run."""
        task, ledger = self.setup.task, self.ledger
        seed = 16 * task.seed + (ledger.journal.rounds if stage == FINAL else len(candidate.race))
        trainer = replace(task.trainer(task.images, self.recipe(candidate), self.augmentation(candidate)), seed=seed)
        checkpoint = Checkpoint(ledger.folder.checkpoint(stage), ledger.record)
        network = self.network(candidate)
        if length.epochs is None and (
            most := trainer.recipe.most_epochs(trained_params(network), task.training_images)
        ):
            length = replace(length, epochs=most * (1 if stage == FINAL else _HEAT_SHARE))
        return TrainingJob(trainer, network, candidate.size, length, description, checkpoint)

    def keep(self, candidate: Candidate, stage: str, trained: TrainingResult, **figures: object) -> None:
        """The figures go into the same journal entry, so that a kill cannot part them from the weights."""
        folder, journal = self.ledger.folder, self.ledger.journal
        self.network(candidate).load_state_dict(trained.weights)
        write_tensors(folder.stage_weights(stage), trained.weights)
        self.ledger.journal = journal.replace(trainings={**journal.trainings, stage: trained.summary})
        self.ledger.update(candidate.id, **figures)
        folder.checkpoint(stage).unlink(missing_ok=True)
