"""MixPath as a method."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import nn

from archloom.backends.choosing import backend_on
from archloom.clock import Duration
from archloom.data.batches import make_batch
from archloom.errors import ArchloomError
from archloom.methods.contract import Method, Proposals
from archloom.methods.mixpath.diagnosis import norm_ratios, path_features
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.methods.mixpath.spaces import fitted_skeleton, ladder
from archloom.methods.mixpath.storage import Storage, SupernetRecord
from archloom.networks.architecture import Architecture
from archloom.networks.custom import Custom
from archloom.networks.families import build_network
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.weights import load_weights
from archloom.nn.choice import Selection
from archloom.nn.layers import trained_norms
from archloom.progress import progress_bar
from archloom.records.folder import RunFolder
from archloom.run.stage import Deadline, State
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.evolution import POPULATION, Region, nsga2, random_search
from archloom.searching.own import OwnNetwork
from archloom.searching.sampling import Sampler
from archloom.searching.supernet import Supernet
from archloom.searching.supernet_costs import ChoiceCosts
from archloom.searching.supernet_scorer import Score, Scorer
from archloom.targets.cost import Cost
from archloom.training.evaluation import calibrate_norms
from archloom.training.recipes import RECIPES

_CALIBRATION_IMAGES, _DIAGNOSIS_IMAGES = 128, 8


class MixPathState(State):
    key = "mixpath"
    skeleton: int | None = None  # a position in the ladder
    scored_images: int | None = None
    scores: dict[str, Score] = Field(default_factory=dict)  # by selection, as JSON


class MixPath(Method):
    name = "mixpath"

    def __init__(self, context: SearchContext, space: str | OwnNetwork) -> None:
        run, settings = context.run, context.run.request.settings(MixPathSettings)
        reused = RunFolder(Path(run.request.from_)).supernet if run.request.from_ else None
        self._storage = storage = Storage(run.folder.supernet, context.data_digest, reused, context.former_digests)
        self._context, self._settings, self.seconds = context, settings, context.search_seconds
        self._state, self._policy = run.track(MixPathState), context.policy.mixpath
        self._own_space = None if isinstance(space, str) else space.space
        self._source: MultiPath | OwnNetwork
        storage.refuse_a_misfit(context.size, settings, space)
        self._stored = storage.trained()
        self._record = SupernetRecord.of(self._stored) if self._stored else None
        seen = self._record and (self._record.images or context.training_images)
        if storage.earlier and seen != len(context.images):  # or it would be scored on images that it has learned
            raise ArchloomError(f"That supernet's search saw {seen} images. Set search_images = {seen} in [training].")
        if not isinstance(space, str):
            self._source = space
        elif self._record:
            self._source = MultiPath.model_validate(self._record.architecture)
        else:
            skeletons = ladder(space, context, settings)
            if self._state.skeleton is None:
                self._state.skeleton = skeletons.index(fitted_skeleton(skeletons, context))
            self._source = skeletons[self._state.skeleton]
        # The same for every seed, so that a later search scores on images that the supernet has not seen.
        share, most = context.policy.search.held_out_share, self._policy.scored_images[1]
        self.held_out, self.images = context.images.hold_out(share, most)

    @cached_property
    def supernet(self) -> Supernet:
        torch.default_generator.manual_seed(self._context.seed)
        chosen = self._record or self._settings
        one_per_slot = isinstance(self._source, MultiPath) and self._source.space == "nb101"
        supernet = Supernet(self._source.choices(), self._source.size, chosen.norm, one_per_slot, chosen.paths)
        if self._stored:
            load_weights(supernet.network, self._stored)
        return supernet

    @cached_property
    def region(self) -> Region:
        costs = ChoiceCosts(self._source.choices(), self._source.size, self._context.target)
        return Region(self.supernet.sets, costs, self._context.budget)

    def smallest(self) -> Cost:
        return self.region.costs.cost(self.region.selection(self.region.cheapest))

    def propose(self, deadline: Deadline) -> Proposals:
        record = self._record or self.train_supernet(deadline)
        if self._stored != self._storage.path:
            record.write_with(self.supernet.network, self._storage.path)
        scored_images = self._state.scored_images = self._state.scored_images or self._affordable_images(deadline)
        region, measured = self.region, self._search(scored_images, deadline)
        scores = {selection: score.likelihood for selection, score in measured.items()}
        front = region.front(scores)
        cheapest = region.selection(region.cheapest)
        ranked = [*dict.fromkeys([*front, *sorted(scores, key=lambda each: -scores[each])])][: self._policy.proposals]
        proposals = [self._proposal(each, measured.get(each)) for each in dict.fromkeys([*ranked, cheapest])]
        self._context.backend.place(self.supernet.network)
        images = make_batch(self.held_out[:_DIAGNOSIS_IMAGES], self.supernet.size, device=self._context.backend.device)
        found: dict[str, Any] = {
            "supernet": {"epochs": record.epochs, "losses": record.losses, "reused": bool(self._storage.earlier)},
            "held_out_images": min(len(self.held_out), scored_images),
            "scored": [
                {**score._asdict(), "on_front": each in front, **region.costs.cost(each).limited()}
                for each, score in measured.items()
            ],
            "random_draws": POPULATION if self._settings.strategy == "nsga2" else len(scores),  # the first of those
            "norm_ratios": norm_ratios(self.supernet),
            "path_features": path_features(self.supernet, front[0], images),
        }
        return Proposals(proposals, found)

    def train_supernet(self, deadline: Deadline) -> SupernetRecord:
        context, settings, supernet = self._context, self._settings, self.supernet
        recipe = RECIPES[settings.search_recipe]
        trainer = context.start_search_training(self.images, recipe, supernet.network, supernet.size)
        trainer = replace(trainer, together=True)
        epochs = settings.search_epochs or context.run.request.epochs or self._policy.most_epochs
        duration = Duration(epochs, deadline.left(self._policy.training_share))
        state = supernet.train(trainer, Sampler(settings.sampler, supernet.sets), duration, context.checkpoint)
        self._record = SupernetRecord(
            architecture=self._source.deciding({}).model_dump(mode="json"),
            norm=settings.norm,
            paths=settings.paths,
            data_digest=self._storage.data_digest,
            layers_digest=self._source.layers_digest if isinstance(self._source, OwnNetwork) else None,
            images=len(context.images),
            epochs=round(trainer.epochs(state), 2),
            losses=state.mean_losses(),
        )
        return self._record

    def _affordable_images(self, deadline: Deadline) -> int:
        """As many held-out images as leave time for a useful number of evaluations."""
        (fewest, most), left = self._policy.scored_images, deadline.left(self._policy.scoring_share)
        if left is None:
            return most
        typical = self.region.costs.cost(self.region.selection(self.region.draw(np.random.default_rng(0))))
        seconds_an_image = self._context.throughput.forward_seconds(typical.training_cost, self._policy.evaluations)
        return int(max(left / seconds_an_image - _CALIBRATION_IMAGES, fewest))

    def _search(self, images: int, deadline: Deadline) -> dict[Selection, Score]:
        """Scores sub-networks. The strategy is seeded, so a resumed search retraces its steps through the journal's."""
        context, settings, policy = self._context, self._settings, self._policy
        calibration, held_out = self.images.sample(_CALIBRATION_IMAGES, 0), self.held_out.sample(images, 0)
        supernet, journalled, seconds = self.supernet, self._state.scores, deadline.left(policy.scoring_share)
        most = settings.evaluations or (policy.untimed_evaluations if seconds is None else policy.most_evaluations)
        strategy = nsga2 if settings.strategy == "nsga2" else random_search
        with (
            context.executor.serving(
                lambda device: Scorer(supernet, calibration, held_out, backend_on(device)).running()
            ) as measure,
            progress_bar("Searching the supernet") as update,
        ):

            def likelihoods(selections: list[Selection]) -> Iterator[float]:
                new = measure([each for each in selections if json.dumps(each) not in journalled])
                for key in map(json.dumps, selections):
                    journalled[key] = journalled.get(key) or next(new)
                    yield journalled[key].likelihood

            for _ in itertools.islice(strategy(self.region, likelihoods, context.seed), most):
                if context.run.is_save_due:
                    context.run.save()
                left = deadline.left(policy.scoring_share)
                if left is not None and left <= 0:
                    break
                by_time = 1 - left / seconds if left and seconds else 0
                update(max(len(journalled) / most, by_time), f"{len(journalled)} scored")
        return {tuple(map(tuple, json.loads(key))): score for key, score in journalled.items()}

    def deciding(self, selection: Selection) -> Architecture:
        return self._source.deciding(self.supernet.choices.decisions(selection))

    def _proposal(self, selection: Selection, score: Score | None) -> Proposal:
        accuracy = score.accuracy if score else None
        return Proposal(self.deciding(selection), accuracy, self.region.costs.cost(selection), fallback=not score)

    def initialise(self, architecture: MultiPath | Custom) -> nn.Module:
        if self._settings.start == "scratch":
            return build_network(architecture, self._own_space)
        choices = self.supernet.choices
        network = choices.freeze(choices.selection(architecture.decisions))
        calibrate_norms(network, self.images, architecture.size, self._context.backend, trained_norms(network))
        return network
