"""Which methods get to propose, and with how much time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from archloom.cost.budget import LATENCY_MARGIN
from archloom.methods.assemble.method import BlockAssembly, WholeModels
from archloom.methods.contract import Method, Task
from archloom.methods.gdas.method import Gdas
from archloom.methods.mixpath.method import MixPath
from archloom.methods.mixpath.settings import MIXPATH_SPACES
from archloom.methods.mixpath.storage import Storage
from archloom.methods.own import OwnNetwork
from archloom.methods.relational.method import RelationalSearch
from archloom.methods.relational.settings import RELATIONAL_SPACES
from archloom.networks.hub import UnreachableWeightsError
from archloom.pipeline.given import GivenArchitecture
from archloom.pipeline.plan import Plan

_OWN_SIZES = (8, 224)  # a user's space gets the images at their own size, within these
_FROM_SCRATCH = {"relational": RELATIONAL_SPACES[0], "mixpath": MIXPATH_SPACES[0]}
_FEWEST_UNITS = 4  # of a donor; with less, pretraining has little to give
_AMPLE_IMAGES, _AMPLE_EPOCHS, _MODEST_WORK = 20_000, 100, 60e6

_OFFLINE = "No pretrained weights could be downloaded, so the network is trained from scratch and is less accurate."
_CRAMPED = "The limits leave room for little or nothing of a pretrained model, so networks from scratch compete."
_AMPLE = "There are enough images and time for networks from scratch to compete."


@dataclass
class Portfolio:
    task: Task
    plan: Plan
    storage: Storage
    _made: dict[str, Method] = field(default_factory=dict)

    def methods(self) -> tuple[dict[str, Method], list[str]]:
        """By name, and what the user should know about the choice."""
        request = self.plan.request
        if request.architecture is not None:
            names, notes = ["train"], list[str]()
        elif request.method != "auto":
            names, notes = [request.method], []
        else:
            names, notes = self.task.remember("methods", self._choose)
        return {name: self._made.get(name) or self._make(name, names) for name in names}, notes

    def _choose(self) -> tuple[list[str], list[str]]:
        """Of those from scratch, plain convolutions shrink furthest and learn soonest; MixPath needs data and time."""
        is_large = len(self.task.images) >= _AMPLE_IMAGES
        try:
            assembly = self._make("assemble", ["assemble"])
        except UnreachableWeightsError as error:
            if self.plan.request.assemble.zoo:
                raise
            return ["mixpath" if is_large and self._is_long(_MODEST_WORK) else "relational"], [f"{_OFFLINE} {error}"]
        assert isinstance(assembly, BlockAssembly)
        if not self._fits(assembly):
            return ["relational"], [_CRAMPED]
        if self.plan.request.assemble.zoo is None:  # whoever names donors wants them
            largest = assembly.deepest()
            is_long = self._is_long(assembly.space.cost(largest).work)
            if is_long and largest.last.stop <= _FEWEST_UNITS:
                return ["assemble", "relational"], [_CRAMPED]
            if is_long and is_large:
                return ["assemble", "mixpath"], [_AMPLE]
        self._made["assemble"] = assembly
        return ["assemble"], []

    def _is_long(self, work: float) -> bool:
        task, seconds = self.task, self.plan.seconds_left
        epoch = task.throughput.training_seconds(work, task.training_images)
        epochs = task.epochs if seconds is None else seconds / epoch
        return (epochs or 0) >= _AMPLE_EPOCHS

    def _fits(self, method: Method) -> bool:
        return not self.task.budget.exceeded_by(method.smallest(), LATENCY_MARGIN)

    def _make(self, name: str, among: Sequence[str]) -> Method:
        request, task = self.plan.request, self._timed(name, among)
        if request.architecture is not None:
            return GivenArchitecture(request.architecture, task, request, self.plan.own_space)
        if name in ("assemble", "finetune"):
            return (WholeModels if name == "finetune" else BlockAssembly)(task, request.assemble)
        space = request.space or (_FROM_SCRATCH[name] if request.method == "auto" else "")  # --from has its own
        if name == "relational":
            return RelationalSearch(task, request.relational, space)
        size = task.size or max(_OWN_SIZES[0], min(task.images.native_size, _OWN_SIZES[1]))
        own = None if self.plan.own_space is None else OwnNetwork(self.plan.own_space, task.images.classes, size)
        if name == "gdas":
            return Gdas(task, request.gdas, own or space)
        return MixPath(task, request.mixpath, own or space, self.storage)

    def _timed(self, name: str, among: Sequence[str]) -> Task:
        """The task with the method's share of the time."""
        training = self.task.training_seconds
        if self.plan.request.method == "auto" and set(among) & set(_FROM_SCRATCH):  # they search for longer
            training = self.task.remember("training_time", lambda: self.plan.training_seconds(among))
        return replace(self.task, search_seconds=self.plan.search_seconds(name, among), training_seconds=training)
