"""Everything that can be checked or refused before a run folder is touched."""

from dataclasses import dataclass
from pathlib import Path

import torch

from archloom.cost.budget import LATENCY_MARGIN, Cost
from archloom.data.dataset import Dataset, read_dataset
from archloom.errors import ArchloomError
from archloom.methods.assemble.method import BlockAssembly, WholeModels
from archloom.methods.contract import Method, Task
from archloom.pipeline.given import GivenArchitecture
from archloom.pipeline.plan import Plan, shortest_run_seconds, testing_seconds
from archloom.pipeline.request import Request
from archloom.runs.result import DataSummary
from archloom.storage import Document
from archloom.training.device import choose_device
from archloom.training.throughput import has_bfloat16, measure_throughput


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


def read_data(data: Path, plan: Plan, resuming: bool = False) -> Dataset:
    require = (lambda *_: None) if resuming else plan.require
    dataset = read_dataset(data, plan.request.size, lambda seconds: require(seconds, "decode the images"))
    require(testing_seconds(dataset, 0), "read the test images")
    return dataset


def describe_data(summary: DataSummary) -> list[str]:
    parts = f"{summary.train} training, {summary.validation} validation and {summary.test} test images"
    skipped = [f"Skipped {path}: {reason}." for path, reason in summary.skipped.items()]
    if len(skipped) > 5:
        skipped[5:] = [f"Skipped {len(skipped) - 5} more; `check --json` and result.json list them all."]
    return [f"{len(summary.classes)} classes; {parts}.", *summary.notes, *skipped]


def set_up(dataset: Dataset, plan: Plan, resuming: bool = False) -> Setup:
    request, device = plan.request, choose_device(plan.request.device)
    throughput = measure_throughput(dataset.train, device, _precisions(request, device), plan.clock)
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
    )
    method: Method
    if request.architecture is not None:
        method = GivenArchitecture(request.architecture, task, request)
    else:
        method = (WholeModels if request.method == "finetune" else BlockAssembly)(task, request.assemble)
    if not resuming:
        if broken := request.budget.exceeded_by(method.smallest(), LATENCY_MARGIN):
            subject = "This network" if request.architecture else "The smallest network on offer"
            raise ArchloomError(f"{subject} has {' and '.join(broken)}. Raise the limit.")
        seconds = shortest_run_seconds(dataset, method.smallest(), method.least_work(), throughput)
        plan.require(seconds, "train a network of this size", spare=0)
    return Setup(plan, dataset, task, method)


def check(data: Path, plan: Plan) -> Check:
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
