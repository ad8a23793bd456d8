"""`archloom train`: the method that proposes one architecture, the user's."""

import math
from pathlib import Path

from torch import nn

from archloom.cost.budget import Cost
from archloom.cost.measure import count_network, measure_cost
from archloom.errors import ArchloomError
from archloom.methods.assemble.method import initialise_assembly, useful_sizes
from archloom.methods.assemble.scorer import Scorer
from archloom.methods.contract import Proposal, Proposals, Task
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly, Block
from archloom.networks.donors import Donor, load_donor
from archloom.pipeline.request import Request

_PROBE_IMAGES = 768


class GivenArchitecture:
    name = "train"

    def __init__(self, source: str, task: Task, request: Request) -> None:
        self.task, self.settings, self.pretrained = task, request.assemble, request.training.pretrained
        if Path(source).suffix.lower() == ".json":
            if not Path(source).is_file():
                raise ArchloomError(f"{source} does not exist. Give an architecture.json or a timm model's name.")
            stored = Assembly.read(Path(source))
            self.donors = {
                record.name: self._load(record.name) if self.pretrained else Donor.untrained(record)
                for record in stored.donors
            }
            size, blocks = task.size or stored.size, stored.blocks
        else:
            donor = self._load(source)
            self.donors = {source: donor}
            size = task.size or self._default_size(donor)
            blocks = (Block(source, 0, len(donor.chain(size).units)),)
        records = tuple(donor.record for donor in self.donors.values())
        self.architecture = Assembly(size=size, classes=task.images.classes, donors=records, blocks=blocks)
        network = self.architecture.build(self.donors)
        self._cost = measure_cost(network, size, timed=task.budget.latency_ms is not None)
        self._work = count_network(network, size).work

    def _default_size(self, donor: Donor) -> int:
        """The largest that the model was made for, the images can fill and the time can train."""
        native = self.task.images.native_size
        largest = min(donor.native_size, math.inf if self.pretrained else max(native, 32))
        sizes = [size for size in useful_sizes(native) if size <= largest and donor.accepts(size)]
        for size in reversed(sizes):
            if count_network(nn.Sequential(*donor.chain(size).units), size).work <= self.task.affordable_work:
                return size
        return min(sizes, default=donor.native_size)

    def _load(self, name: str) -> Donor:
        return load_donor(name, self.pretrained, self.task.clock.paused)

    def smallest(self) -> Cost:
        return self._cost

    def least_work(self) -> float:
        return self._work

    def largest_stock_models(self) -> list[Proposal]:
        return []

    def propose(self) -> Proposals:
        return Proposals([Proposal(self.architecture, None, self._cost)])

    def initialise(self, architecture: Architecture) -> nn.Module:
        if not self.pretrained:
            return self.architecture.build()
        scorer = Scorer(self.donors, self.task.images.sample(_PROBE_IMAGES, self.task.seed), self.task.device)
        return initialise_assembly(self.architecture, self.donors, scorer, self.task, self.settings)
