"""Everything that can be checked or refused before a run folder is touched."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from archloom.cost.budget import LATENCY_MARGIN, Cost
from archloom.data.dataset import Dataset
from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.methods.contract import Method, Task
from archloom.methods.mixpath.storage import Storage
from archloom.networks.donors import load_donor
from archloom.pipeline.conditions import working
from archloom.pipeline.estimates import shortest_run_seconds
from archloom.pipeline.plan import Plan
from archloom.pipeline.portfolio import Portfolio
from archloom.pipeline.reading import read_data
from archloom.pipeline.request import Request
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Journal
from archloom.runs.result import DataSummary
from archloom.storage import Document
from archloom.training.device import choose_device
from archloom.training.throughput import has_bfloat16, measure_throughput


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


def set_up(dataset: Dataset, plan: Plan, folder: RunFolder | None = None, earlier: Journal | None = None) -> Setup:
    request, device = plan.request, choose_device(plan.request.device)
    throughput = measure_throughput(dataset.train, device, _precisions(request, device))
    task = Task(
        images=dataset.train,
        budget=request.budget,
        size=request.size,
        seed=request.seed,
        device=device,
        throughput=throughput,
        clock=plan.clock,
        search_seconds=None,
        training_seconds=plan.training_seconds([request.method]),
        epochs=request.epochs,
        training=request.training,
        decided=dict(earlier.decided) if earlier else {},
    )
    # What a method builds follows from these, so a resumed run keeps them.
    speed, seconds = task.remember("pace", lambda: (throughput.work_per_second, task.training_seconds))
    task = replace(task, throughput=replace(throughput, work_per_second=speed), training_seconds=seconds)
    torch.default_generator.manual_seed(request.seed)
    reused = None if request.from_ is None else RunFolder(Path(request.from_)).supernet
    storage = Storage(folder.supernet if folder else None, dataset.digest, reused)
    setup = Setup(plan, dataset, task, *Portfolio(task, plan, storage).methods())
    if earlier is None:
        if request.training.teacher:
            load_donor(request.training.teacher, downloading=plan.clock.paused)  # refuses a wrong name now
        smallest = setup.smallest()
        if broken := request.budget.exceeded_by(smallest, LATENCY_MARGIN):
            subject = "This network" if request.architecture else "The smallest network on offer"
            raise ArchloomError(f"{subject} has {' and '.join(broken)}. Raise the limit.")
        plan.require(shortest_run_seconds(dataset, smallest, throughput), "train a network of this size", spare=0)
    return setup


def check(data: Data, plan: Plan) -> Check:
    with working(plan.clock):
        setup = set_up(read_data(data, plan), plan)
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


def _precisions(request: Request, device: torch.device) -> list[torch.dtype]:
    """Those worth timing. A run that is sized by work must repeat exactly, so timing may not choose for it."""
    if request.training.precision != "auto":
        return [getattr(torch, request.training.precision)]
    if not has_bfloat16(device):
        return [torch.float32]
    if device.type == "cuda":
        return [torch.bfloat16]
    return [torch.float32] if request.budget.seconds is None else [torch.float32, torch.bfloat16]
