"""Everything that can be checked or refused before a run folder is touched."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from archloom.cost.budget import LATENCY_MARGIN, Cost
from archloom.data.dataset import Dataset
from archloom.errors import ArchloomError
from archloom.methods.assemble.method import BlockAssembly, WholeModels
from archloom.methods.contract import Method, Task
from archloom.methods.gdas.method import Gdas
from archloom.methods.mixpath.method import MixPath
from archloom.methods.mixpath.storage import Storage
from archloom.methods.own import OwnNetwork
from archloom.methods.relational.method import RelationalSearch
from archloom.pipeline.conditions import working
from archloom.pipeline.estimates import shortest_run_seconds
from archloom.pipeline.given import GivenArchitecture
from archloom.pipeline.plan import Plan
from archloom.pipeline.reading import read_data
from archloom.pipeline.request import Request
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Journal
from archloom.runs.result import DataSummary
from archloom.storage import Document
from archloom.training.device import choose_device
from archloom.training.throughput import has_bfloat16, measure_throughput

_OWN_SIZES = (8, 224)  # a user's space gets the images at their own size, within these


@dataclass(frozen=True)
class Setup:
    plan: Plan
    dataset: Dataset
    task: Task
    method: Method


class Check(Document):
    """What `archloom check` found."""

    data: DataSummary
    method: str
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
        search_seconds=plan.search_seconds(),
        training_seconds=plan.training_seconds(),
        epochs=request.epochs,
        training=request.training,
        decided=dict(earlier.decided) if earlier else {},
    )
    # What a method builds follows from these two, so a resumed run keeps them.
    speed, seconds = task.remember("pace", lambda: (throughput.work_per_second, task.training_seconds))
    task = replace(task, throughput=replace(throughput, work_per_second=speed), training_seconds=seconds)
    torch.default_generator.manual_seed(request.seed)
    reused = None if request.from_ is None else RunFolder(Path(request.from_)).supernet
    method = _method(task, plan, Storage(folder.supernet if folder else None, dataset.digest, reused))
    if earlier is None:
        smallest = method.smallest()
        if broken := request.budget.exceeded_by(smallest, LATENCY_MARGIN):
            subject = "This network" if request.architecture else "The smallest network on offer"
            raise ArchloomError(f"{subject} has {' and '.join(broken)}. Raise the limit.")
        plan.require(shortest_run_seconds(dataset, smallest, throughput), "train a network of this size", spare=0)
    return Setup(plan, dataset, task, method)


def _method(task: Task, plan: Plan, storage: Storage) -> Method:
    request = plan.request
    if request.architecture is not None:
        return GivenArchitecture(request.architecture, task, request, plan.own_space)
    if request.method == "gdas":
        return Gdas(task, request.gdas, _space(task, plan))
    if request.method == "mixpath":
        return MixPath(task, request.mixpath, _space(task, plan), storage)
    if request.method == "relational":
        return RelationalSearch(task, request.relational, request.space or "")
    return (WholeModels if request.method == "finetune" else BlockAssembly)(task, request.assemble)


def _space(task: Task, plan: Plan) -> str | OwnNetwork:
    if plan.own_space is None:
        return plan.request.space or ""  # with --from, the stored supernet has it
    size = task.size or max(_OWN_SIZES[0], min(task.images.native_size, _OWN_SIZES[1]))
    return OwnNetwork(plan.own_space, task.images.classes, size)


def check(data: Path, plan: Plan) -> Check:
    with working(plan.clock):
        setup = set_up(read_data(data, plan), plan)
    return Check(
        data=setup.dataset.summary,
        method=setup.method.name,
        smallest=setup.method.smallest(),
        stock_models={each.architecture.describe(): each.estimate for each in setup.method.largest_stock_models()},
        search_seconds=setup.task.search_seconds,
        training_seconds=setup.task.training_seconds,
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
