"""Everything that can be checked or refused before a run folder is touched."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from archloom.backends.choosing import choose_backend
from archloom.cost.budget import LATENCY_MARGIN, Cost
from archloom.data.dataset import Dataset
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError
from archloom.methods.contract import Method, Task
from archloom.methods.mixpath.storage import Storage
from archloom.networks.donors import load_donor
from archloom.pipeline.conditions import working
from archloom.pipeline.estimates import shortest_run_seconds
from archloom.pipeline.plan import Plan
from archloom.pipeline.portfolio import Portfolio
from archloom.pipeline.request import Request
from archloom.progress import breaking_silence
from archloom.runs.data import DataSummary
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Decided
from archloom.storage import Document
from archloom.training.throughput import Throughput, measure_throughput
from archloom.workers.executor import Executor

_RACE_IMAGES, _RACE_IMAGES_PER_CLASS = 1000, 5


@dataclass(frozen=True)
class Setup:
    plan: Plan
    dataset: Dataset
    task: Task
    methods: dict[str, Method]
    notes: list[str]

    def smallest(self) -> Cost:
        """The first method's, which is there because it fits if any does."""
        return next(iter(self.methods.values())).smallest()


class Check(Document):
    """What `archloom check` found."""

    data: DataSummary
    method: str  # the first of `methods`
    methods: list[str]
    notes: list[str]
    smallest: Cost
    stock_models: dict[str, Cost]  # each whole donor that fits, at its largest size
    search_seconds: float | None
    training_seconds: float | None


def search_images(dataset: Dataset, request: Request) -> ImageSet:
    """What the search and the race see. Only the winner is trained on more."""
    most = request.training.search_images
    return dataset.train if len(dataset.train) <= most else dataset.train.sample(most, seed=0)


def race_images(dataset: Dataset) -> ImageSet:
    """The validation images that choose between finalists."""
    return dataset.validation.sample(max(_RACE_IMAGES, _RACE_IMAGES_PER_CLASS * dataset.validation.classes), seed=0)


def set_up(
    dataset: Dataset,
    plan: Plan,
    folder: RunFolder | None = None,
    decided: Decided | None = None,
    executor: Executor | None = None,
    is_new: bool = True,
) -> Setup:
    request = plan.request
    images = search_images(dataset, request)
    # A run that is sized by work must repeat exactly, so timing may not choose its precision.
    may_round = request.training.precision == "auto" and request.budget.seconds is not None
    backend = choose_backend(request.device, request.training.precision)
    backend, throughput = measure_throughput(images, backend, may_round)
    task = Task(
        images=images,
        budget=request.budget,
        size=request.size,
        seed=request.seed,
        backend=backend,
        throughput=throughput,
        clock=plan.clock,
        search_seconds=None,
        training_seconds=plan.training_seconds([request.method]),
        epochs=request.epochs,
        training=request.training,
        decided=Decided() if decided is None else decided,
        executor=executor or Executor(backend.device),
        further_images=len(dataset.train) - len(images),
    )
    # What a method builds follows from these, so a resumed run keeps them.
    speed, seconds = task.remember("pace", lambda: (throughput.model_dump(), task.training_seconds))
    task = replace(task, throughput=Throughput.model_validate(speed), training_seconds=seconds)
    torch.default_generator.manual_seed(request.seed)
    reused = None if request.from_ is None else RunFolder(Path(request.from_)).supernet
    former = dataset.former_digests if dataset.split.inherited else dict
    storage = Storage(folder.supernet if folder else None, dataset.content_digest, reused, former)
    setup = Setup(plan, dataset, task, *Portfolio(task, plan, storage).methods())
    if is_new:
        if request.training.teacher:
            load_donor(request.training.teacher, downloading=plan.clock.paused)  # refuses a wrong name now
        smallest = setup.smallest()
        if broken := request.budget.exceeded_by(smallest, LATENCY_MARGIN):
            subject = "This network" if request.architecture else "The smallest network on offer"
            raise ArchloomError(f"{subject} has {' and '.join(broken)}. Raise the limit.")
        plan.require(shortest_run_seconds(dataset, smallest, throughput), "train a network of this size", spare=0)
    return setup


@breaking_silence()
def check(dataset: Dataset, plan: Plan) -> Check:
    with working(plan.clock):
        setup = set_up(dataset, plan)
    names, stock = list(setup.methods), [each for m in setup.methods.values() for each in m.largest_stock_models()]
    return Check(
        data=setup.dataset.summary,
        method=names[0],
        methods=names,
        notes=setup.notes,
        smallest=setup.smallest(),
        stock_models={each.architecture.describe(): each.estimate for each in stock},
        search_seconds=sum(plan.search_seconds(name, names) or 0 for name in names) or None,
        training_seconds=plan.training_seconds(names),
    )
