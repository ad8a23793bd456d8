"""`graphs sweep`: one network on many graphs and seeds, with widths matched as in the paper."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archloom.backends.choosing import choose_backend
from archloom.data.dataset import read_dataset
from archloom.data.images import ImageSet
from archloom.data.layout import Layout
from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.interrupts import stopping_on_sigterm
from archloom.networks.relational.architecture import Relational
from archloom.pipeline.conditions import working
from archloom.pipeline.reading import describe_data
from archloom.pipeline.request import HARDWARE, SweepRequest, differences
from archloom.pipeline.run import is_under_torchrun
from archloom.progress import breaking_silence, say
from archloom.runs.clock import Clock, Duration
from archloom.runs.folder import RunFolder
from archloom.storage import Document, digest, write_bytes
from archloom.tables import to_csv
from archloom.topology.graph import Graph
from archloom.topology.measures import further_measures, summary
from archloom.training.checkpoints import Checkpoint
from archloom.training.groups import Group
from archloom.training.invariance import allowed_augmentations
from archloom.training.recipes import RECIPES
from archloom.training.trainer import Trainer
from archloom.workers.choosing import choose_executor

GROUP = 4
GATHER_BELOW = 1.0  # the CPU kernel skips the padding, so it pays on denser graphs than an exported file does
_EARLY_EPOCHS = (1, 2, 3, 5, 10, 20, 50, 100)
_MOST_EPOCHS = 200
_SHARE_FOR_STEPS = 0.88  # of the time; the rest is for measuring and saving


class _State(Document):
    request: dict[str, Any]
    epochs: int
    rows: tuple[dict[str, Any], ...] = ()
    groups_done: int = 0


@dataclass(frozen=True)
class _Sweep:
    images: ImageSet
    validation: ImageSet
    request: SweepRequest
    size: int

    def unmatched(self, graph: Graph) -> Relational:
        shape = {"space": self.request.space, "size": self.size, "classes": self.images.classes}
        settings = {"graph": graph.code, "scale": self.request.width, "gather_below": GATHER_BELOW}
        return Relational.model_validate({**shape, **settings})

    def trainer(self, example: Relational) -> Trainer:
        recipe = RECIPES["relational"].following(self.request.training)
        backend = choose_backend(self.request.device, self.request.training.precision)
        torch.default_generator.manual_seed(0)
        augmentation = allowed_augmentations(recipe, example.build(), self.images, self.size, backend.exact, 0)
        return Trainer(self.images, recipe, augmentation, backend=backend)

    def group(self, architectures: Sequence[Relational], trainer: Trainer, epochs: int) -> Group:
        networks = []
        for architecture in architectures:
            torch.default_generator.manual_seed(trainer.seed)
            networks.append(architecture.build())
        return Group(networks, self.size, trainer, self.validation, [each / epochs for each in _looks(epochs)])

    def rows(
        self,
        graphs: Sequence[Graph],
        trainer: Trainer,
        epochs: int,
        checkpoint: Checkpoint | None,
        description: str,
        device: torch.device,
    ) -> list[dict[str, Any]]:
        """Trains one group."""
        architectures = [self.unmatched(graph).matched() for graph in graphs]
        group = self.group(architectures, trainer.on(device), epochs)
        group.train(Duration(epochs), checkpoint, description)
        return [
            row
            for at, (graph, architecture) in enumerate(zip(graphs, architectures, strict=True))
            for row in _rows(graph, architecture, trainer.seed, epochs, group.measured[:, at, 0].tolist())
        ]

    def affordable_epochs(self, graphs: Sequence[Graph], trainer: Trainer, clock: Clock, workers: int) -> int:
        """From a few steps of graphs that range from sparse to dense."""
        by_density = sorted(graphs, key=lambda graph: graph.adjacency.mean())
        sample = [
            self.unmatched(by_density[len(graphs) * (2 * at + 1) // (2 * GROUP)]).matched() for at in range(GROUP)
        ]
        step_seconds = self.group(sample, trainer, 1).step_seconds() / GROUP
        groups = math.ceil(len(graphs) / GROUP) * self.request.seeds
        steps = len(graphs) * self.request.seeds * len(self.images) / trainer.batch_size
        steps *= math.ceil(groups / workers) / groups
        epoch = steps * step_seconds / _SHARE_FOR_STEPS
        if (left := (self.request.seconds or 0) - clock.seconds) < epoch:
            raise ArchloomError(
                f"One epoch of these {len(graphs) * self.request.seeds} networks takes about {math.ceil(epoch / 60)} "
                "minutes. Give more --time, or fewer graphs or seeds, or a smaller --width or --size."
            )
        return min(int(left / epoch), _MOST_EPOCHS)


def _looks(epochs: int) -> list[int]:
    return [*(each for each in _EARLY_EPOCHS if each < epochs), epochs]


@stopping_on_sigterm()
@breaking_silence()
def sweep(data: Data, graphs: Sequence[Graph], out: Path, request: SweepRequest, clock: Clock) -> list[dict[str, Any]]:
    folder, table, state_path = RunFolder(out), out / "results.csv", out / "work" / "sweep.json"
    if is_under_torchrun():
        raise ArchloomError(
            "A sweep uses all local GPUs by itself, or a cluster with --ray. Start it without torchrun."
        )
    if not state_path.exists():
        folder.refuse_any_contents()
    dataset = read_dataset(data, request.size, downloading=clock.paused, layout=Layout.among(dict(request)))
    say("\n".join(describe_data(dataset.summary)))
    identity = request.model_dump(mode="json", exclude=HARDWARE, exclude_defaults=True)
    identity |= {"data": dataset.digest, "graphs": digest(" ".join(graph.code for graph in graphs).encode())}
    largest = 32 if request.space == "mlp" else 64
    size = request.size or max(16, min(dataset.train.native_size, largest))
    job = _Sweep(dataset.train, dataset.validation, request, size)
    job.unmatched(max(graphs, key=lambda graph: graph.nodes * (not graph.is_complete))).requiring_its_graph()

    executor = choose_executor(request.ray, request.device, dataset.train + dataset.validation)
    with closing(executor), working(clock), folder.writing(), folder.resumable():
        state = _State.read(state_path) if state_path.exists() else None
        if state and state.request["data"] != dataset.digest and state.request["data"] in dataset.former_digests():
            identity["data"] = state.request["data"]
            if state.groups_done < request.seeds * math.ceil(len(graphs) / GROUP):
                raise ArchloomError(
                    f"{out} was begun by archloom 0.4, which split the images differently, so further graphs could "
                    "not be compared with those in its results.csv. Give a new --out."
                )
        if state and (names := differences(identity, state.request)):
            raise ArchloomError(f"{out} holds a sweep with other {names}. Give a new --out.")
        trainer = job.trainer(job.unmatched(Graph.complete(2)))
        if state is None:
            epochs = request.epochs or job.affordable_epochs(graphs, trainer, clock, executor.width)
            state = _State(request=identity, epochs=epochs)
            state.write(state_path)
        say(f"{len(graphs)} graphs, {request.seeds} seeds, {state.epochs} epochs.")
        groups = [(seed, first) for seed in range(request.seeds) for first in range(0, len(graphs), GROUP)]
        jobs = [
            partial(
                job.rows,
                graphs[first : first + GROUP],
                replace(trainer, seed=seed),
                state.epochs,
                Checkpoint(folder.checkpoint(f"group-{number}")) if executor.is_local else None,
                f"Group {number + 1} of {len(groups)}",
            )
            for number, (seed, first) in enumerate(groups)
        ]
        for number, rows in enumerate(executor.run(jobs[state.groups_done :]), state.groups_done):
            state = state.replace(rows=(*state.rows, *rows), groups_done=number + 1)
            state.write(state_path)
            folder.checkpoint(f"group-{number}").unlink(missing_ok=True)
            say(f"{number + 1} of {len(groups)} groups are done.")
            write_bytes(table, to_csv(state.rows).encode())
        write_bytes(table, to_csv(state.rows).encode())  # also if an earlier attempt stopped just short of it
    return list(state.rows)


def _rows(
    graph: Graph, architecture: Relational, seed: int, epochs: int, accuracies: list[float]
) -> list[dict[str, Any]]:
    named = {"family": architecture.space, "graph": graph.origin["graph"], "set": graph.origin.get("set", "")}
    cost = {"width": architecture.stages[0], "masked_macs": architecture.masked_macs()}
    described = {**summary(graph), **cost, **further_measures(graph)}
    return [
        {**named, "seed": seed, "epoch": epoch, "error": round(100 * (1 - accuracy), 3), **described}
        for epoch, accuracy in zip(_looks(epochs), accuracies, strict=True)
    ]
