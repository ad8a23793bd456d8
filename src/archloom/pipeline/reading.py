"""The first step of a run, which needs no torch."""

from pathlib import Path

from archloom.data.dataset import Dataset, read_dataset
from archloom.pipeline.plan import Plan
from archloom.runs.result import DataSummary


def read_data(data: Path, plan: Plan, resuming: bool = False) -> Dataset:
    require = (lambda *_: None) if resuming else plan.require
    dataset = read_dataset(data, plan.request.size, lambda seconds: require(seconds, "decode the images"))
    require(dataset.testing_seconds(0), "read the test images")
    return dataset


def describe_data(summary: DataSummary) -> list[str]:
    parts = f"{summary.train} training, {summary.validation} validation and {summary.test} test images"
    skipped = [f"Skipped {path}: {reason}." for path, reason in summary.skipped.items()]
    if len(skipped) > 5:
        skipped[5:] = [f"Skipped {len(skipped) - 5} more; `check --json` and result.json list them all."]
    return [f"{len(summary.classes)} classes; {parts}.", *summary.notes, *skipped]
