"""The first step of a run, which needs no torch."""

from functools import partial
from pathlib import Path

from archloom.data.dataset import Dataset, read_dataset
from archloom.data.sources import Data
from archloom.pipeline.plan import Plan
from archloom.runs.folder import RunFolder
from archloom.runs.result import DataSummary, Split


def read_data(data: Data, plan: Plan, resuming: bool = False) -> Dataset:
    require = (lambda *_, **__: None) if resuming else plan.require
    request, seen = plan.request, set[str]()
    if request.architecture and request.from_ and (split := RunFolder(Path(request.from_)).split).exists():
        seen = Split.read(split).seen()
    approve = partial(require, purpose="decode the images")
    dataset = read_dataset(data, request.size, approve, plan.clock.paused, seen)
    require(dataset.testing_seconds(0), "read the test images")
    return dataset


def describe_data(summary: DataSummary) -> list[str]:
    parts = f"{summary.train} training, {summary.validation} validation and {summary.test} test images"
    skipped = [f"Skipped {path}: {reason}." for path, reason in summary.skipped.items()]
    if len(skipped) > 5:
        skipped[5:] = [f"Skipped {len(skipped) - 5} more; `check --json` and result.json list them all."]
    return [f"{len(summary.classes)} classes; {parts}.", *summary.notes, *skipped]
