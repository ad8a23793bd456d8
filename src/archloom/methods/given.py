"""`archloom train`: the method that proposes one fixed architecture, the user's."""

import math
from pathlib import Path

import torch
from torch import nn

from archloom.errors import ArchloomError
from archloom.exports.onnx import ExportError, example_images, export_classifier, to_onnx
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.contract import Method, Proposals
from archloom.methods.gdas.settings import GdasSettings
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.cells.published import names_a_cell, published_network
from archloom.networks.custom import Custom
from archloom.networks.donors import Donor, DonorRecord, load_donor
from archloom.networks.families import build_network, read_architecture
from archloom.networks.weights import read_tensors
from archloom.nn.layers import last_to_run
from archloom.records.folder import RunFolder
from archloom.run.stage import Deadline, State
from archloom.run.trial import Proposal
from archloom.searching.context import SearchContext
from archloom.searching.own import OwnNetwork
from archloom.searching.stitching import initialise_without_search, useful_sizes
from archloom.targets.cost import Cost
from archloom.targets.counting import count_network
from archloom.training.evaluation import adapt_norms, run_over
from archloom.training.invariance import Features
from archloom.training.recipes import FINE_TUNING, FROM_SCRATCH
from archloom.training.ridge import RidgeProbe


class GivenState(State):
    key = "given"
    size: int | None = None  # of a timm model, once it has been chosen and the model is known to export at it


class GivenArchitecture(Method):
    name = "train"

    def __init__(self, context: SearchContext, source: str) -> None:
        request, space = context.run.request, context.run.own_space
        self._context, self._request, self._space, self._state = context, request, space, context.run.track(GivenState)
        self._donors: dict[str, Donor] = {}
        self._from_donors, images = request.training.pretrained and request.from_ is None, context.images
        if names_a_cell(source):
            shape = request.settings(GdasSettings).model_dump(include={"width", "depth"})
            self._architecture: Architecture = published_network(
                source, images.classes, images.native_size, context.size, **shape
            )
        else:
            self._architecture = self._stored(Path(source)) if source.lower().endswith(".json") else self._whole(source)
        if isinstance(self._architecture, Custom) and space is not None:
            OwnNetwork(space, images.classes, self._architecture.size)  # refuses a space that does not suit the data
        self._pretrained = self._from_donors and isinstance(self._architecture, Assembly)
        self.recipe = FINE_TUNING if self._pretrained or request.from_ else FROM_SCRATCH
        network = self._inherit(self._build()) if request.from_ else self._build()
        self._cost = context.target.measure(
            network, self._architecture.size, timed=context.budget.latency_ms is not None
        )

    def _stored(self, path: Path) -> Architecture:
        if not path.is_file():
            raise ArchloomError(f"{path} does not exist. Give an architecture.json or a timm model's name.")
        stored = read_architecture(path)
        if isinstance(stored, Assembly):
            for record in stored.donors:
                self._donors[record.name] = self._recorded(record)
            stored = stored.replace(donors=tuple(donor.record for donor in self._donors.values()))
        return stored.replace(size=self._context.size or stored.size, classes=self._context.images.classes)

    def _recorded(self, record: DonorRecord) -> Donor:
        if not self._from_donors:
            return Donor.untrained(record if self._request.from_ else record.without_weights())
        donor = self._load(record.name)
        return donor if record.is_split else donor.unsplit

    def _whole(self, name: str) -> Assembly:
        donor = self._load(name)
        if earlier := self._earlier_run_of(donor.record.model):  # its record says whose weights these are
            donor = Donor.untrained(earlier.donors[0])
        size = self._state.size or self._context.size or (earlier and earlier.size) or self._size(donor)
        donor = self._donors[donor.record.name] = donor.for_whole_use(size)
        whole = Assembly.whole(donor, size, self._context.images.classes)
        if self._state.size is None:
            self._check_export(whole)
            self._state.size = size
        return whole

    def _earlier_run_of(self, model: str) -> Assembly | None:
        """The architecture of the run that --from names, if it is of this model alone."""
        path = RunFolder(Path(self._request.from_)).architecture if self._request.from_ else None
        earlier = read_architecture(path) if path and path.is_file() else None
        return earlier if isinstance(earlier, Assembly) and [each.model for each in earlier.donors] == [model] else None

    def _size(self, donor: Donor) -> int:
        """The largest size that the model was made for, the images fill and the time can train; or else its least."""
        native = self._context.images.native_size
        largest = min(donor.native_size, math.inf if self._request.training.pretrained else max(native, 32))
        for size in reversed(useful_sizes(native)):
            is_possible = size <= largest and donor.runs_at(size)
            if is_possible and count_network(donor.features(size), size).training_cost <= self._context.affordable_cost:
                return size
        return next(filter(donor.runs_at, useful_sizes(donor.native_size)), donor.native_size)

    def _check_export(self, whole: Assembly) -> None:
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

    def _load(self, name: str) -> Donor:
        return load_donor(name, self._from_donors, self._context.run.clock.paused)

    def _build(self) -> nn.Module:
        if isinstance(self._architecture, Assembly):
            return self._architecture.build(self._donors)
        return build_network(self._architecture, self._space)

    def _inherit(self, network: nn.Module) -> nn.Module:
        """Loads everything but the classifier from the run that --from names."""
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
        context, size = self._context, self._architecture.size
        adapt_norms(network, context.images, size, context.backend)
        classifier = last_to_run(network, size, nn.Linear | nn.Conv2d)
        if isinstance(classifier, nn.Linear) and classifier.bias is not None:
            images = context.images.sample(context.policy.search.head_images, context.seed)
            features = run_over(Features(network, size), images, size, context.backend.exact)
            RidgeProbe(features, torch.from_numpy(images.labels), images.classes).copy_to(
                classifier, FINE_TUNING.label_smoothing
            )
        return network

    def smallest(self) -> Cost:
        return self._cost

    def propose(self, deadline: Deadline) -> Proposals:
        return Proposals([Proposal(self._architecture, None, self._cost)])

    def initialise(self, architecture: Architecture) -> nn.Module:
        if self._request.from_:
            return self._with_a_fitted_classifier(self._inherit(build_network(architecture, self._space)))
        if not (self._pretrained and isinstance(architecture, Assembly)):
            return build_network(architecture, self._space)
        network = initialise_without_search(architecture, self._donors, self._context)
        network.blocks.requires_grad_(self._request.settings(AssembleSettings).finish == "all")
        return network
