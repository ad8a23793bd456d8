"""The stage of `graphs sweep`: one network on many graphs and seeds, with widths matched as in the paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from pydantic import Field

from archloom.backends.choosing import choose_backend
from archloom.clock import Duration
from archloom.data.dataset import Dataset
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError
from archloom.networks.relational.architecture import Relational
from archloom.progress import say
from archloom.run.run import Run
from archloom.run.stage import Deadline, Stage, State
from archloom.run.trial import Trial
from archloom.storage import write_bytes
from archloom.tables import to_csv
from archloom.topology.graph import Graph
from archloom.topology.measures import further_measures, summary
from archloom.training.checkpoints import Checkpoint
from archloom.training.groups import Group
from archloom.training.invariance import allowed_augmentations
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from archloom.workers.executor import Executor

GATHER_BELOW = 1.0  # the CPU kernel skips the padding, so it pays on denser graphs than an exported file does
_EARLY_EPOCHS = (1, 2, 3, 5, 10, 20, 50, 100)

Rows = list[dict[str, Any]]


class SweepState(State):
    key = "sweep"
    epochs: int = 0
    group_size: int = 0  # kept, so that a group's checkpoint still fits on other hardware
    trained: int = 0  # networks, counting through the graphs for each seed in turn
    rows: Rows = Field(default_factory=list)

    def write_table(self, run: Run) -> None:
        write_bytes(run.folder.table, to_csv(self.rows).encode())


@dataclass(frozen=True)
class _GroupTraining:
    """The training of any group of the sweep's networks. It is sent to the workers."""

    template: Relational
    trainer: Trainer
    validation: ImageSet
    epochs: int = 1

    @property
    def measured_epochs(self) -> list[int]:
        return [*(each for each in _EARLY_EPOCHS if each < self.epochs), self.epochs]

    def group(self, graphs: Sequence[Graph]) -> tuple[list[Relational], Group]:
        architectures, networks = [self.template.replace(graph=graph.code).matched() for graph in graphs], []
        for architecture in architectures:
            torch.default_generator.manual_seed(self.trainer.seed)
            networks.append(architecture.build())
        looks = [each / self.epochs for each in self.measured_epochs]
        return architectures, Group(networks, self.template.size, self.trainer, self.validation, looks)

    def rows(
        self, graphs: Sequence[Graph], seed: int, checkpoint: Checkpoint | None, description: str, device: torch.device
    ) -> Rows:
        """Trains the graphs' networks side by side, and returns a row for each at each of the measured epochs."""
        with reporting_exhausted_memory():
            architectures, group = replace(self, trainer=replace(self.trainer, seed=seed).on(device)).group(graphs)
            group.train(Duration(self.epochs), checkpoint, description)
        rows = []
        for graph, architecture, accuracies in zip(graphs, architectures, group.measured[..., 0].T, strict=True):
            named = {"family": architecture.space, "graph": graph.origin["graph"], "set": graph.origin.get("set", "")}
            cost = {"width": architecture.stages[0], "masked_macs": architecture.masked_macs()}
            described = {**summary(graph), **cost, **further_measures(graph)}
            rows += [
                {**named, "seed": seed, "epoch": epoch, "error": round(100 * (1 - accuracy), 3), **described}
                for epoch, accuracy in zip(self.measured_epochs, accuracies.tolist(), strict=True)
            ]
        return rows


class Sweep(Stage):
    """Fills results.csv. It keeps no network, and so adds no trial."""

    name, phase = "sweep", "training"

    def __init__(
        self, run: Run, dataset: Dataset, template: Relational, graphs: Sequence[Graph], seeds: int, executor: Executor
    ) -> None:
        """`template` is the network on any graph. A sweep for which the time is too short is refused here."""
        self._run, self._graphs, self._seeds, self._executor = run, graphs, seeds, executor
        self._state, self._networks = run.track(SweepState), len(graphs) * seeds
        request, state = run.request, self._state
        recipe = RECIPES["relational"].following(request.training)
        backend = choose_backend(request.device, request.training.precision)
        torch.default_generator.manual_seed(0)
        augmentation = allowed_augmentations(recipe, template.build(), dataset.train, template.size, backend.exact, 0)
        trainer = Trainer(dataset.train, recipe, augmentation, backend=backend)
        training = _GroupTraining(template, trainer, dataset.validation)
        if not state.epochs:
            for_each_worker = math.ceil(len(graphs) / math.ceil(executor.width / seeds))
            state.group_size = min(self._run.policy.sweep.group_size, for_each_worker)
            state.epochs = request.epochs or self._affordable_epochs(training)
        self._training = replace(training, epochs=state.epochs)

    def _affordable_epochs(self, training: _GroupTraining) -> int:
        """From a few steps of one group, whose graphs range from sparse to dense."""
        graphs, size, policy = self._graphs, self._state.group_size, self._run.policy.sweep
        by_density = sorted(graphs, key=lambda graph: graph.adjacency.mean())
        _, group = training.group([by_density[len(graphs) * (2 * at + 1) // (2 * size)] for at in range(size)])
        groups = math.ceil(len(graphs) / size) * self._seeds
        steps = self._networks / size * len(training.trainer.examples) / training.trainer.batch_size
        steps *= math.ceil(groups / self._executor.width) / groups
        epoch_seconds = steps * group.step_seconds() / policy.training_share
        if (left := self._run.plan.seconds_left or 0) < epoch_seconds:
            raise ArchloomError(
                f"One epoch of these {self._networks} networks takes about {math.ceil(epoch_seconds / 60)} minutes. "
                "Give more --time, or fewer graphs or seeds, or a smaller --width or --size."
            )
        return min(int(left / epoch_seconds), policy.most_epochs)

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        """When memory runs out, the groups get smaller. Smaller batches would make the rows incomparable."""
        state = self._state
        say(f"{len(self._graphs)} graphs, {self._seeds} seeds, {state.epochs} epochs.")
        while state.trained < self._networks:
            try:
                self._train_the_rest()
            except MemoryExhaustedError:
                if state.group_size == 1:
                    raise
                state.group_size //= 2
                self._run.save()
                say(f"Training ran out of memory; going on with groups of {state.group_size}.")
        return trials

    def on_interrupt(self, trials: list[Trial]) -> None:
        if self._state.rows:
            self._state.write_table(self._run)
            say(f"{self._run.folder.table} has {self._state.trained} of the {self._networks} networks.")

    def _train_the_rest(self) -> None:
        run, state, count = self._run, self._state, len(self._graphs)
        groups, first = [], state.trained
        while first < self._networks:
            seed, start = divmod(first, count)
            groups.append((graphs := self._graphs[start : start + state.group_size], seed, first))
            first += len(graphs)

        def job(graphs: Sequence[Graph], seed: int, first: int) -> partial[Rows]:
            checkpoint = run.checkpoint(f"group-{first}-{len(graphs)}") if self._executor.is_local else None
            description = f"Networks {first + 1} to {first + len(graphs)} of {self._networks}"
            return partial(self._training.rows, graphs, seed, checkpoint, description)

        for rows, (graphs, _, first) in zip(self._executor.run(job(*each) for each in groups), groups, strict=True):
            state.rows, state.trained = [*state.rows, *rows], first + len(graphs)
            run.save()
            for checkpoint in run.folder.work.glob(run.folder.checkpoint(f"group-{first}-*").name):
                checkpoint.unlink()
            state.write_table(run)
            say(f"{state.trained} of {self._networks} networks are trained.")
