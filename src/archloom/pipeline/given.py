"""`archloom train`: the method that proposes one architecture, the user's."""

import math
from pathlib import Path

from torch import nn

from archloom.cost.budget import Cost
from archloom.cost.measure import count_network, measure_cost
from archloom.errors import ArchloomError
from archloom.methods.assemble.method import initialise_assembly, useful_sizes
from archloom.methods.assemble.scorer import Scorer
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.methods.own import OwnNetwork
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly, Block
from archloom.networks.cells.published import names_a_cell, published_network
from archloom.networks.custom import Custom, UserSpace
from archloom.networks.donors import Donor, load_donor
from archloom.networks.families import build_network, read_architecture
from archloom.pipeline.request import Request
from archloom.training.checkpoints import Checkpoint
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH

_PROBE_IMAGES = 768


class GivenArchitecture(Method):
    name = "train"

    def __init__(self, source: str, task: Task, request: Request, space: UserSpace | None) -> None:
        self._task, self._request, self._space = task, request, space
        self._donors: dict[str, Donor] = {}
        images = task.images
        if names_a_cell(source):
            shape = {"width": request.gdas.width, "depth": request.gdas.depth}
            self._architecture: Architecture = published_network(
                source, images.classes, images.native_size, task.size, **shape
            )
        else:
            self._architecture = self._stored(Path(source)) if source.lower().endswith(".json") else self._whole(source)
        if isinstance(self._architecture, Custom) and space is not None:
            OwnNetwork(space, images.classes, self._architecture.size)  # refuses a space that does not suit the data
        self._pretrained = request.training.pretrained and isinstance(self._architecture, Assembly)
        self.recipe = FINE_TUNING if self._pretrained else FROM_SCRATCH
        self._cost = measure_cost(self._build(), self._architecture.size, timed=task.budget.latency_ms is not None)

    def _stored(self, path: Path) -> Architecture:
        if not path.is_file():
            raise ArchloomError(f"{path} does not exist. Give an architecture.json or a timm model's name.")
        stored = read_architecture(path)
        if isinstance(stored, Assembly):
            for record in stored.donors:
                is_loaded = self._request.training.pretrained
                self._donors[record.name] = self._load(record.name) if is_loaded else Donor.untrained(record)
            stored = stored.replace(donors=tuple(donor.record for donor in self._donors.values()))
        return stored.replace(size=self._task.size or stored.size, classes=self._task.images.classes)

    def _whole(self, name: str) -> Assembly:
        self._donors[name] = donor = self._load(name)
        size = self._task.size or self._task.remember("size", lambda: self._default_size(donor))
        blocks = (Block(name, 0, len(donor.chain(size).units)),)
        return Assembly(size=size, classes=self._task.images.classes, donors=(donor.record,), blocks=blocks)

    def _default_size(self, donor: Donor) -> int:
        """The largest that the model was made for, the images can fill and the time can train."""
        native = self._task.images.native_size
        largest = min(donor.native_size, math.inf if self._request.training.pretrained else max(native, 32))
        sizes = [size for size in useful_sizes(native) if size <= largest and donor.accepts(size)]
        for size in reversed(sizes):
            if count_network(nn.Sequential(*donor.chain(size).units), size).work <= self._task.affordable_work:
                return size
        return min(sizes, default=donor.native_size)

    def _load(self, name: str) -> Donor:
        return load_donor(name, self._request.training.pretrained, self._task.clock.paused)

    def _build(self) -> nn.Module:
        if isinstance(self._architecture, Assembly):
            return self._architecture.build(self._donors)
        return build_network(self._architecture, self._space)

    def smallest(self) -> Cost:
        return self._cost

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        return Proposals([Proposal(self._architecture, None, self._cost)])

    def initialise(self, architecture: Architecture) -> nn.Module:
        if not (self._pretrained and isinstance(architecture, Assembly)):
            return build_network(architecture, self._space)
        task = self._task
        scorer = Scorer(self._donors, task.images.sample(_PROBE_IMAGES, task.seed), task.device)
        return initialise_assembly(architecture, self._donors, scorer, task, self._request.assemble)
