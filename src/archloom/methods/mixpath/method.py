"""MixPath as a method of the pipeline."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from archloom.backends.choosing import backend_on
from archloom.cost.budget import Cost
from archloom.cost.choices import ChoiceCosts
from archloom.data.batches import make_batch
from archloom.errors import ArchloomError
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.methods.mixpath.diagnosis import norm_ratios, path_features
from archloom.methods.mixpath.evolution import POPULATION, Region, nsga2, random_search
from archloom.methods.mixpath.sampling import Sampler
from archloom.methods.mixpath.scorer import Score, Scorer
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.methods.mixpath.spaces import fitted_skeleton, ladder
from archloom.methods.mixpath.storage import Storage, SupernetRecord
from archloom.methods.mixpath.supernet import Supernet
from archloom.methods.own import OwnNetwork
from archloom.networks.architecture import Architecture
from archloom.networks.custom import Custom
from archloom.networks.families import build_network
from archloom.networks.paths.architecture import MultiPath
from archloom.nn.choice import Selection
from archloom.nn.layers import trained_norms
from archloom.progress import progress_bar
from archloom.runs.clock import Duration
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import calibrate_norms
from archloom.training.recipes import FROM_SCRATCH, RECIPES

_TRAINING_SHARE, _SEARCHING_SHARE = 0.72, 0.96  # of the search's time, by when each ends
_MOST_EPOCHS = 200
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_SCORED = 0.15, 2048, 256
_CALIBRATION_IMAGES, _DIAGNOSIS_IMAGES = 128, 8
_EVALUATIONS_WANTED, _UNTIMED_EVALUATIONS, _MOST_EVALUATIONS = 100, 64, 2000
_PROPOSALS = 40


class MixPath(Method):
    name = "mixpath"
    recipe = FROM_SCRATCH

    def __init__(self, task: Task, settings: MixPathSettings, space: str | OwnNetwork, storage: Storage) -> None:
        self._task, self._settings, self._storage = task, settings, storage
        self._own_space = None if isinstance(space, str) else space.space
        self._source: MultiPath | OwnNetwork
        storage.refuse_a_misfit(task.size, settings, space)
        self._stored = storage.trained()
        self._record = SupernetRecord.of(self._stored) if self._stored else None
        seen = self._record and (self._record.images or task.training_images)
        if storage.earlier and seen != len(task.images):  # or it would be scored on images that it has learned
            raise ArchloomError(f"That supernet's search saw {seen} images. Set search_images = {seen} in [training].")
        if not isinstance(space, str):
            self._source = space
        elif self._record:
            self._source = MultiPath.model_validate(self._record.architecture)
        else:
            rungs = ladder(space, task, settings)
            self._source = rungs[task.remember("skeleton", lambda: rungs.index(fitted_skeleton(rungs, task)))]
        # The same for every seed, so that a later search scores on images that the supernet has not seen.
        self.held_out, self.images = task.images.hold_out(_HELD_OUT_SHARE, _MOST_HELD_OUT)

    @cached_property
    def supernet(self) -> Supernet:
        torch.default_generator.manual_seed(self._task.seed)
        chosen = self._record or self._settings
        one_per_slot = isinstance(self._source, MultiPath) and self._source.space == "nb101"
        supernet = Supernet(self._source.choices(), self._source.size, chosen.norm, one_per_slot, chosen.paths)
        if self._stored:
            supernet.load(self._stored)
        return supernet

    @cached_property
    def region(self) -> Region:
        return Region(self.supernet.sets, ChoiceCosts(self._source.choices(), self._source.size), self._task.budget)

    def smallest(self) -> Cost:
        return self.region.costs.cost(self.region.selection(self.region.cheapest))

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        self._task.search_left()  # starts the search's clock
        record = self._record or self.train_supernet(checkpoint)
        if self._storage.path and self._stored != self._storage.path:
            self.supernet.save(self._storage.path, record)
        region, measured = self.region, self._search(checkpoint)
        scores = {selection: score.likelihood for selection, score in measured.items()}
        front = region.front(scores)
        cheapest = region.selection(region.cheapest)
        ranked = [*dict.fromkeys([*front, *sorted(scores, key=lambda each: -scores[each])])][:_PROPOSALS]
        proposals = [self._proposal(each, measured.get(each)) for each in dict.fromkeys([*ranked, cheapest])]
        self._task.backend.place(self.supernet.network)
        images = make_batch(self.held_out[:_DIAGNOSIS_IMAGES], self.supernet.size, device=self._task.backend.device)
        found: dict[str, Any] = {
            "supernet": {"epochs": record.epochs, "losses": record.losses, "reused": bool(self._storage.earlier)},
            "held_out_images": min(len(self.held_out), self._scored_images()),
            "scored": [
                {**score._asdict(), "on_front": each in front, **region.costs.cost(each).limited()}
                for each, score in measured.items()
            ],
            "random_draws": POPULATION if self._settings.strategy == "nsga2" else len(scores),  # the first of those
            "norm_ratios": norm_ratios(self.supernet),
            "path_features": path_features(self.supernet, front[0], images),
        }
        return Proposals(proposals, found)

    def train_supernet(self, checkpoint: Checkpoint | None = None) -> SupernetRecord:
        task, settings, supernet = self._task, self._settings, self.supernet
        trainer = task.search_trainer(self.images, RECIPES[settings.search_recipe], supernet.network, supernet.size)
        trainer = replace(trainer, together=True)
        length = Duration(settings.search_epochs or task.epochs or _MOST_EPOCHS, task.search_left(_TRAINING_SHARE))
        position = supernet.train(trainer, Sampler(settings.sampler, supernet.sets), length, checkpoint)
        self._record = SupernetRecord(
            architecture=self._source.deciding({}).model_dump(mode="json"),
            norm=settings.norm,
            paths=settings.paths,
            data_digest=self._storage.data_digest,
            layers_digest=self._source.layers_digest if isinstance(self._source, OwnNetwork) else None,
            images=len(task.images),
            epochs=round(trainer.epochs(position), 2),
            losses=position.mean_losses(),
        )
        return self._record

    def _scored_images(self) -> int:
        """As many as leave time for a useful number of evaluations."""
        task, left = self._task, self._task.search_left(_SEARCHING_SHARE)
        if left is None:
            return _MOST_HELD_OUT
        work = self.region.costs.cost(self.region.selection(self.region.draw(np.random.default_rng(0)))).work
        affordable = left / task.throughput.forward_seconds(work, _EVALUATIONS_WANTED) - _CALIBRATION_IMAGES
        return task.remember("scored_images", lambda: int(max(affordable, _FEWEST_SCORED)))

    def _search(self, checkpoint: Checkpoint | None) -> dict[Selection, Score]:
        """Scores go into the journal. The strategy is seeded, so a resumed search finds its way back through them."""
        task, settings = self._task, self._settings
        calibration = self.images.sample(_CALIBRATION_IMAGES, 0)
        held_out = self.held_out.sample(self._scored_images(), 0)
        supernet, journalled = self.supernet, task.remember("scores", dict[str, Score])
        seconds = task.search_left(_SEARCHING_SHARE)
        most = settings.evaluations or (_UNTIMED_EVALUATIONS if seconds is None else _MOST_EVALUATIONS)
        strategy = nsga2 if settings.strategy == "nsga2" else random_search
        with (
            task.executor.serving(
                lambda device: Scorer(supernet, calibration, held_out, backend_on(device)).running()
            ) as measure,
            progress_bar("Searching the supernet") as update,
        ):

            def likelihoods(selections: list[Selection]) -> Iterator[float]:
                new = measure([each for each in selections if json.dumps(each) not in journalled])
                for key in map(json.dumps, selections):
                    journalled[key] = Score(*journalled.get(key) or next(new))
                    yield journalled[key].likelihood

            for _ in itertools.islice(strategy(self.region, likelihoods, task.seed), most):
                if checkpoint:
                    checkpoint.journal_if_due()
                left = task.search_left(_SEARCHING_SHARE)
                if left is not None and left <= 0:
                    break
                by_time = 1 - left / seconds if left and seconds else 0
                update(max(len(journalled) / most, by_time), f"{len(journalled)} scored")
        return {tuple(map(tuple, json.loads(key))): Score(*score) for key, score in journalled.items()}

    def deciding(self, selection: Selection) -> Architecture:
        return self._source.deciding(self.supernet.choices.decisions(selection))

    def _proposal(self, selection: Selection, score: Score | None) -> Proposal:
        return Proposal(
            self.deciding(selection),
            score.accuracy if score else None,
            self.region.costs.cost(selection),
            fallback=not score,
        )

    def initialise(self, architecture: Architecture) -> nn.Module:
        assert isinstance(architecture, MultiPath | Custom)
        if self._settings.start == "scratch":
            return build_network(architecture, self._own_space)
        choices = self.supernet.choices
        network = choices.freeze(choices.selection(architecture.decisions))
        calibrate_norms(network, self.images, architecture.size, self._task.backend, trained_norms(network))
        return network
