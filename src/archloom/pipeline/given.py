"""`archloom train`: the method that proposes one architecture, the user's."""

import math
from pathlib import Path

import torch
from torch import nn

from archloom.cost.budget import Cost
from archloom.cost.measure import count_network, measure_cost
from archloom.errors import ArchloomError
from archloom.exports.onnx import ExportError, example_images, export_classifier, to_onnx
from archloom.methods.assemble.method import HEAD_IMAGES, initialise_without_search, useful_sizes
from archloom.methods.contract import Method, Proposal, Proposals, Task
from archloom.methods.own import OwnNetwork
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.cells.published import names_a_cell, published_network
from archloom.networks.custom import Custom, UserSpace
from archloom.networks.donors import Donor, DonorRecord, load_donor
from archloom.networks.families import build_network, read_architecture
from archloom.networks.weights import read_tensors
from archloom.nn.layers import last_to_run
from archloom.pipeline.request import Request
from archloom.runs.folder import RunFolder
from archloom.scores.ridge import RidgeProbe
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import adapt_norms, run_over
from archloom.training.invariance import Features
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH


class GivenArchitecture(Method):
    name = "train"

    def __init__(self, source: str, task: Task, request: Request, space: UserSpace | None) -> None:
        self._task, self._request, self._space = task, request, space
        self._donors: dict[str, Donor] = {}
        self._from_donors, images = request.training.pretrained and request.from_ is None, task.images
        if names_a_cell(source):
            shape = {"width": request.gdas.width, "depth": request.gdas.depth}
            self._architecture: Architecture = published_network(
                source, images.classes, images.native_size, task.size, **shape
            )
        else:
            self._architecture = self._stored(Path(source)) if source.lower().endswith(".json") else self._whole(source)
        if isinstance(self._architecture, Custom) and space is not None:
            OwnNetwork(space, images.classes, self._architecture.size)  # refuses a space that does not suit the data
        self._pretrained = self._from_donors and isinstance(self._architecture, Assembly)
        self.recipe = FINE_TUNING if self._pretrained or request.from_ else FROM_SCRATCH
        network = self._inherit(self._build()) if request.from_ else self._build()
        self._cost = measure_cost(network, self._architecture.size, timed=task.budget.latency_ms is not None)

    def _stored(self, path: Path) -> Architecture:
        if not path.is_file():
            raise ArchloomError(f"{path} does not exist. Give an architecture.json or a timm model's name.")
        stored = read_architecture(path)
        if isinstance(stored, Assembly):
            for record in stored.donors:
                self._donors[record.name] = self._recorded(record)
            stored = stored.replace(donors=tuple(donor.record for donor in self._donors.values()))
        return stored.replace(size=self._task.size or stored.size, classes=self._task.images.classes)

    def _recorded(self, record: DonorRecord) -> Donor:
        if not self._from_donors:
            return Donor.untrained(record if self._request.from_ else record.without_weights())
        donor = self._load(record.name)
        return donor if record.is_split else donor.unsplit

    def _whole(self, name: str) -> Assembly:
        donor = self._load(name)
        if earlier := self._earlier_run_of(donor.record.model):  # its record says whose weights these are
            donor = Donor.untrained(earlier.donors[0])
        size = self._task.size or (earlier and earlier.size) or self._task.remember("size", lambda: self._size(donor))
        donor = self._donors[donor.record.name] = donor.for_whole_use(size)
        whole = Assembly.whole(donor, size, self._task.images.classes)
        self._task.remember("exports", lambda: self._check_export(whole))
        return whole

    def _earlier_run_of(self, model: str) -> Assembly | None:
        """The architecture of the run that --from names, if it is of this model alone."""
        path = RunFolder(Path(self._request.from_)).architecture if self._request.from_ else None
        earlier = read_architecture(path) if path and path.is_file() else None
        return earlier if isinstance(earlier, Assembly) and [each.model for each in earlier.donors] == [model] else None

    def _size(self, donor: Donor) -> int:
        """The largest that the model was made for, the images can fill and the time can train; or else its least."""
        native = self._task.images.native_size
        largest = min(donor.native_size, math.inf if self._request.training.pretrained else max(native, 32))
        for size in reversed(useful_sizes(native)):
            is_possible = size <= largest and donor.runs_at(size)
            if is_possible and count_network(donor.features(size), size).work <= self._task.affordable_work:
                return size
        return next(filter(donor.runs_at, useful_sizes(donor.native_size)), donor.native_size)

    def _check_export(self, whole: Assembly) -> bool:
        """Refuses a model that has no ONNX file before it is trained, and not after."""
        with torch.random.fork_rng(devices=[]):  # a resumed run skips this, and must draw the same
            probe = whole.replace(classes=2).build(self._donors)
            probe.head.linear.reset_parameters()  # zeros would hide any difference
        try:
            if self._from_donors:
                export_classifier(probe, ["a", "b"], example_images(whole.size))
            else:  # random weights can overflow until the norms have statistics, so their logits prove nothing
                to_onnx(probe, whole.size)
        except ExportError as error:
            raise ArchloomError(f"{whole.describe()}: {error} Choose another model or another --size.") from error
        return True

    def _load(self, name: str) -> Donor:
        return load_donor(name, self._from_donors, self._task.clock.paused)

    def _build(self) -> nn.Module:
        if isinstance(self._architecture, Assembly):
            return self._architecture.build(self._donors)
        return build_network(self._architecture, self._space)

    def _inherit(self, network: nn.Module) -> nn.Module:
        """Everything but the classifier comes from the earlier run."""
        earlier = RunFolder(Path(self._request.from_ or ""))
        if not earlier.weights.is_file():
            raise ArchloomError(f"{earlier.path} holds no trained weights. Give --from a finished run.")
        stored, own = read_tensors(earlier.weights)[0], network.state_dict()
        classifier = last_to_run(network, self._architecture.size, nn.Linear | nn.Conv2d)
        prefix = next(f"{name}." for name, layer in network.named_modules() if layer is classifier)
        stored |= {name: tensor for name, tensor in own.items() if name.startswith(prefix)}
        if {name: each.shape for name, each in stored.items()} != {name: each.shape for name, each in own.items()}:
            raise ArchloomError(
                f"The weights of {earlier.path} are for another architecture. Give that run as ARCH too."
            )
        network.load_state_dict(stored)
        return network

    def _with_a_fitted_classifier(self, network: nn.Module) -> nn.Module:
        task, size = self._task, self._architecture.size
        adapt_norms(network, task.images, size, task.backend)
        classifier = last_to_run(network, size, nn.Linear | nn.Conv2d)
        if isinstance(classifier, nn.Linear) and classifier.bias is not None:
            images = task.images.sample(HEAD_IMAGES, task.seed)
            features = run_over(Features(network, size), images, size, task.backend.exact)
            RidgeProbe(features, torch.from_numpy(images.labels), images.classes).copy_to(
                classifier, FINE_TUNING.label_smoothing
            )
        return network

    def smallest(self) -> Cost:
        return self._cost

    def propose(self, checkpoint: Checkpoint | None = None) -> Proposals:
        return Proposals([Proposal(self._architecture, None, self._cost)])

    def initialise(self, architecture: Architecture) -> nn.Module:
        if self._request.from_:
            return self._with_a_fitted_classifier(self._inherit(build_network(architecture, self._space)))
        if not (self._pretrained and isinstance(architecture, Assembly)):
            return build_network(architecture, self._space)
        return initialise_without_search(architecture, self._donors, self._task, self._request.assemble)
