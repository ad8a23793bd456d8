"""Block assembly as a method, and its special case of whole models."""

import statistics
from collections import Counter
from functools import cached_property

from pydantic import Field
from torch import nn

from archloom.errors import ArchloomError
from archloom.methods.assemble.search import Search, largest_whole, survey_order
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.assemble.space import Space
from archloom.methods.assemble.zoo import load_zoo, unit_tables
from archloom.methods.contract import Method, Proposals
from archloom.networks.assembly import Assembly
from archloom.networks.donors import load_donor
from archloom.progress import progress_bar
from archloom.run.stage import Deadline, State
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.routes import Route
from archloom.searching.stitching import Scorer, useful_sizes
from archloom.targets.cost import Cost
from archloom.training.recipes import FINE_TUNING


class AssembleState(State):
    key = "assemble"
    probe_images: int | None = None
    scores: dict[str, float] = Field(default_factory=dict)  # by `Route.key`


class BlockAssembly(Method):
    name = "assemble"
    recipe = FINE_TUNING
    _whole_only = False

    def __init__(self, context: SearchContext, space: str = "") -> None:
        self.context, self.seconds = context, context.search_seconds
        self.settings = context.run.request.settings(AssembleSettings)
        self._state, self._policy = context.run.track(AssembleState), context.policy.assemble
        self.donors = load_zoo(self.settings.zoo, context)

    @cached_property
    def space(self) -> Space:
        context = self.context
        sizes = [context.size] if context.size else useful_sizes(context.images.native_size)
        accepted = {name: [size for size in sizes if donor.accepts(size)] for name, donor in self.donors.items()}
        if unusable := [name for name, its_sizes in accepted.items() if not its_sizes]:
            native = self.donors[unusable[0]].native_size
            raise ArchloomError(f"{unusable[0]} works at {native} px only. Give --size {native}, or leave it out.")
        tables = {name: unit_tables(donor, accepted[name], context) for name, donor in self.donors.items()}
        max_blocks, budget = 1 if self._whole_only else self.settings.max_blocks, context.budget
        reference_ms = 0 if budget.latency_ms is None else context.target.reference_ms()
        classes, affordable = context.images.classes, context.affordable_cost
        return Space(tables, classes, budget, affordable, max_blocks, self._whole_only, reference_ms)

    @cached_property
    def scorer(self) -> Scorer:
        context = self.context
        return Scorer(self.donors, context.images.sample(self._probe_images(), context.seed), context.backend)

    def _probe_images(self) -> int:
        """As many images as leave time for a useful number of passes, unless the search has begun with a number."""
        if self._state.probe_images:
            return self._state.probe_images
        context, policy = self.context, self._policy
        fewest, affordable = policy.probe_images
        if self.seconds is not None:
            typical = statistics.mean(self.space.cost(route).training_cost for route in survey_order(self.space))
            affordable = min(affordable, int(self.seconds / context.throughput.forward_seconds(typical, policy.passes)))
        for_the_classes = min(policy.probe_images_per_class * context.images.classes, 2 * policy.probe_images[1])
        return max(affordable, fewest, for_the_classes)

    def smallest(self) -> Cost:
        return self.space.cost(self.space.smallest())

    def largest_stock_models(self) -> list[Proposal]:
        return [self._proposal(route, None) for route in largest_whole(self.space)]

    def deepest(self) -> Route:
        """The truncation with the most units that fits."""
        return max([self.space.smallest(), *survey_order(self.space)], key=lambda route: (route.last.stop, route.size))

    def propose(self, deadline: Deadline) -> Proposals:
        self._state.probe_images = self._probe_images()
        context, space, scorer, left = self.context, self.space, self.scorer, deadline.left()
        seconds = None if left is None else max(0.1, left)
        with context.executor.serving(scorer.running) as score_all, progress_bar("Searching") as update:

            def on_progress(fraction: float, detail: str) -> None:
                update(fraction, detail)
                if context.run.is_save_due:
                    context.run.save()

            known, passes = self._state.scores, self.settings.passes
            search = Search(
                space, score_all, context.seed, seconds, passes, on_progress, known, deadline.clock, self._policy
            )
            search.run(context.executor.width)
        ranked = search.ranked()
        parts = [route for route in ranked if not space.is_whole(route)]
        truncated = [route for route in parts if len(route.blocks) == 1]
        leading = [*ranked[:1], *truncated[:1], *_varied_first(parts)[: self._policy.proposals]]
        # Should every estimate prove too low, the run can still fall back on the cheapest network.
        routes = dict.fromkeys([*leading, *filter(space.is_whole, ranked), *largest_whole(space), space.smallest()])
        record = {
            "zoo": [{"name": name, "licence": donor.record.licence} for name, donor in self.donors.items()],
            "probe_images": len(scorer.images),
            "passes": search.passes,
            "scored": len(search.scores),
            "partition": {
                donor: row.astype(float).round(4).tolist() for donor, row in search.router.partition().items()
            },
        }
        return Proposals([self._proposal(route, search.scores.get(route)) for route in routes], record)

    def _proposal(self, route: Route, score: float | None) -> Proposal:
        return Proposal(self.describe(route), score, self.space.cost(route), stock=self.space.is_whole(route))

    def describe(self, route: Route) -> Assembly:
        names = dict.fromkeys(block.donor for block in route.blocks)
        records = tuple(self.donors[name].record for name in names)
        return Assembly(size=route.size, classes=self.context.images.classes, donors=records, blocks=route.blocks)

    def initialise(self, architecture: Assembly) -> nn.Module:
        for record in architecture.donors:
            if record.name not in self.donors:  # the default zoo of a resumed run can be smaller
                self.donors[record.name] = load_donor(record.name, downloading=self.context.run.clock.paused)
        network = self.scorer.initialise(architecture, self.context)
        network.blocks.requires_grad_(self.settings.finish == "all")
        return network


class WholeModels(BlockAssembly):
    """The baseline for assembly: the same zoo, score and training, with every donor left whole."""

    name = "finetune"
    _whole_only = True


def _varied_first(ranked: list[Route]) -> list[Route]:
    """The best of each size and first donor, then the second best of each, and so on.

    Near twins would train alike, so a race between them would tell nothing.
    """
    seen, turn = Counter[tuple[int, str]](), {}
    for route in ranked:
        kind = (route.size, route.blocks[0].donor)
        turn[route] = seen[kind]
        seen[kind] += 1
    return sorted(ranked, key=turn.__getitem__)
