"""Block assembly as a method of the pipeline, and its special case of whole models."""

import statistics
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from torch import nn

from archloom.cost.budget import Cost
from archloom.cost.choices import WORK
from archloom.cost.units import yardstick_ms
from archloom.errors import ArchloomError
from archloom.methods.assemble.scorer import Scorer
from archloom.methods.assemble.search import Search, largest_whole, survey_order
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.assemble.space import Route, Space
from archloom.methods.assemble.zoo import load_zoo, unit_tables
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.donors import Donor, load_donor
from archloom.progress import progress_bar
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import adapt_norms
from archloom.training.recipes import FINE_TUNING

_SIZES = (32, 48, 64, 80, 96, 112, 128, 160, 192, 224)
_MOST_ENLARGEMENT = 7  # pretrained filters expect things to be large
_FEWEST_PROBE_IMAGES, _MOST_PROBE_IMAGES = 384, 1536
_PROBE_IMAGES_PER_CLASS = 20
HEAD_IMAGES = 768  # that a classifier is fitted to where no search has done it
_PASSES_WANTED = 60
_PROPOSALS = 60


class BlockAssembly(Method):
    name = "assemble"
    recipe = FINE_TUNING
    _whole_only = False

    def __init__(self, task: Task, settings: AssembleSettings) -> None:
        self.task, self.settings = task, settings
        self.donors = load_zoo(settings.zoo, task)

    @cached_property
    def space(self) -> Space:
        task = self.task
        sizes = [task.size] if task.size else useful_sizes(task.images.native_size)
        accepted = {name: [size for size in sizes if donor.accepts(size)] for name, donor in self.donors.items()}
        if unusable := [name for name, its_sizes in accepted.items() if not its_sizes]:
            native = self.donors[unusable[0]].native_size
            raise ArchloomError(f"{unusable[0]} works at {native} px only. Give --size {native}, or leave it out.")
        tables = {name: unit_tables(donor, accepted[name], task) for name, donor in self.donors.items()}
        max_blocks = 1 if self._whole_only else self.settings.max_blocks
        yardstick = None if task.budget.latency_ms is None else yardstick_ms()
        return Space(
            tables, task.images.classes, task.budget, task.affordable_work, max_blocks, self._whole_only, yardstick
        )

    @cached_property
    def scorer(self) -> Scorer:
        """It probes with as many images as leave time for a useful number of passes."""
        task, images = self.task, float(_MOST_PROBE_IMAGES)
        if task.search_seconds is not None:
            work = statistics.mean(self.space.cost_vector(route)[WORK] for route in survey_order(self.space))
            images = task.search_seconds / task.throughput.forward_seconds(work, _PASSES_WANTED)
        # With only a few images a class, a probe prefers wide, shallow features that fine-tuning cannot improve.
        for_the_classes = min(_PROBE_IMAGES_PER_CLASS * task.images.classes, 2 * _MOST_PROBE_IMAGES)
        count = max(min(int(images), _MOST_PROBE_IMAGES), _FEWEST_PROBE_IMAGES, for_the_classes)
        sample = task.images.sample(task.remember("probe_images", lambda: count), task.seed)
        return Scorer(self.donors, sample, task.backend)

    def smallest(self) -> Cost:
        return self.space.cost(self.space.smallest())

    def largest_stock_models(self) -> list[Proposal]:
        return [self._proposal(route, None) for route in largest_whole(self.space)]

    def deepest(self) -> Route:
        """The truncation with the most units that fits."""
        return max([self.space.smallest(), *survey_order(self.space)], key=lambda route: (route.last.stop, route.size))

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        task, space, scorer = self.task, self.space, self.scorer
        seconds = task.search_seconds and max(0.1, task.deadline(self.name, task.search_seconds) - task.clock.seconds)
        with task.executor.serving(self.scorer.running) as score_all, progress_bar("Searching") as update:

            def on_progress(fraction: float, detail: str) -> None:
                update(fraction, detail)
                if checkpoint:
                    checkpoint.journal_if_due()

            known = task.remember("assembly_scores", dict[str, float])
            search = Search(space, score_all, task.seed, seconds, self.settings.passes, on_progress, known, task.clock)
            search.run(task.executor.width)
        ranked = search.ranked()
        parts = [route for route in ranked if not space.is_whole(route)]
        truncated = [route for route in parts if len(route.blocks) == 1]
        leading = [*ranked[:1], *truncated[:1], *_varied_first(parts)[:_PROPOSALS]]
        # Should every estimate prove too low, the pipeline can still fall back on the cheapest network.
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
        return Assembly(size=route.size, classes=self.task.images.classes, donors=records, blocks=route.blocks)

    def initialise(self, architecture: Architecture) -> nn.Module:
        assert isinstance(architecture, Assembly)
        scorer = self.scorer
        for record in architecture.donors:
            if record.name not in self.donors:  # the default zoo of a resumed run can be smaller
                self.donors[record.name] = load_donor(record.name, downloading=self.task.clock.paused)
        return initialise_assembly(architecture, self.donors, scorer, self.task, self.settings)


class WholeModels(BlockAssembly):
    """The honest rival: the same zoo, score and training, with every donor left whole."""

    name = "finetune"
    _whole_only = True


def useful_sizes(native_size: int) -> list[int]:
    return [size for size in _SIZES if size <= max(_MOST_ENLARGEMENT * native_size, _SIZES[0])]


def initialise_assembly(
    assembly: Assembly, donors: Mapping[str, Donor], scorer: Scorer, task: Task, settings: AssembleSettings
) -> nn.Module:
    """A network that already classifies as well as its probe."""
    network = assembly.build(donors)
    scorer.start(network, Route(assembly.size, assembly.blocks))
    scorer.forget_outputs()
    adapt_norms(network, task.images, assembly.size, task.backend)
    network.blocks.requires_grad_(settings.finish == "all")
    return network


def initialise_without_search(
    assembly: Assembly, donors: Mapping[str, Donor], task: Task, settings: AssembleSettings
) -> nn.Module:
    scorer = Scorer(donors, task.images.sample(HEAD_IMAGES, task.seed), task.backend)
    return initialise_assembly(assembly, donors, scorer, task, settings)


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
