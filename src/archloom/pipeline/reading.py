"""Images as the subject of a run. Reading them needs no torch."""

from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from archloom.data.dataset import Allowance, Dataset, Reading, read_dataset
from archloom.data.layout import Layout
from archloom.data.sources import Data
from archloom.data.store import PixelStore
from archloom.errors import names
from archloom.pipeline.plan import Plan
from archloom.pipeline.request import Request
from archloom.pipeline.restoring import restore_onnx
from archloom.runs.clock import OffTheClock
from archloom.runs.data import DataSummary, Split
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Decided, Journal
from archloom.runs.ledger import Ledger
from archloom.runs.result import Result

if TYPE_CHECKING:
    from archloom.pipeline.setup import Check

_READING_SHARE, _LONGEST_READING_SHARE = 0.2, 0.35  # of the time: for a sample, and for all the images


class Images:
    def __init__(self, data: Data, plan: Plan, earlier: Journal | None) -> None:
        self._plan, self._dataset = plan, read_data(data, plan, earlier)
        self.digest, self.sample = self._dataset.digest, self._dataset.summary.sample
        self._has_another_split = earlier is not None and earlier.data_digest != self.digest

    def former_digests(self) -> Container[str]:
        return self._dataset.former_digests()

    def describe(self) -> list[str]:
        return describe_data(self._dataset.summary)

    @contextmanager
    def set_up(self, folder: RunFolder, decided: Decided, is_new: bool) -> Iterator[Callable[[Ledger], Result]]:
        from archloom.pipeline.migration import salvage
        from archloom.pipeline.setup import race_images, search_images, set_up
        from archloom.pipeline.steps import run_steps
        from archloom.workers import distributed
        from archloom.workers.choosing import choose_executor

        dataset, request = self._dataset, self._plan.request
        distributed.prepare(partial(_open_store, request, self.sample))
        shared = search_images(dataset, request) + race_images(dataset)
        with closing(choose_executor(request.ray, request.device, shared)) as executor:
            steps = salvage if self._has_another_split else run_steps
            yield partial(steps, set_up(dataset, self._plan, folder, decided, executor, is_new))

    @staticmethod
    def check(data: Data, plan: Plan) -> "Check":
        with plan.clock.paused():  # all the images, which a search then finds in the cache
            dataset = _read(data, plan.request, lambda _: None)
        plan.require(dataset.testing_seconds(0), "read the test images")
        from archloom.pipeline.setup import check

        return check(dataset, plan)

    @staticmethod
    def result(folder: RunFolder) -> Result:
        return folder.read_result(Result)

    def restore_model(self, folder: RunFolder) -> None:
        from archloom.inference.predictor import Predictor

        def export() -> bytes:
            from archloom.pipeline.exporting import export_weights

            return export_weights(folder, result, result.candidates[result.winner], self._plan.own_space)

        restore_onnx(folder, result := Images.result(folder), Predictor, export)

    @staticmethod
    def report(folder: RunFolder) -> Path:
        result = Images.result(folder)
        from archloom.reports.page import write_report

        return write_report(result, folder)


def _open_store(request: Request, sample: int | None, data: Data) -> PixelStore:
    return _read(data, request, lambda _: sample).train.store


def _read(data: Data, request: Request, allow: Allowance, downloading: OffTheClock = nullcontext) -> Dataset:
    split = RunFolder(Path(request.from_)).split if request.from_ else None
    earlier = Split.read(split) if split and split.exists() else None
    return read_dataset(data, request.size, allow, downloading, earlier, Layout.among(dict(request)))


def read_data(data: Data, plan: Plan, earlier: Journal | None = None) -> Dataset:
    request, source = plan.request, None
    if request.from_ and not request.architecture:  # a supernet is tied to the images that it was trained on
        source = Journal.cached(RunFolder(Path(request.from_)).journal)

    def allow(reading: Reading) -> int | None:
        return same.data_sample if (same := earlier or source) else _sample_for_the_time(reading, plan)

    dataset = _read(data, request, allow, plan.clock.paused)
    if earlier is None:
        plan.require(dataset.testing_seconds(0), "read the test images")
    return dataset


def _sample_for_the_time(reading: Reading, plan: Plan) -> int | None:
    if (left := plan.seconds_left) is None:
        return None
    each = reading.seconds_an_image()
    plan.require(reading.fewest * each, "decode the images")
    sample = max(reading.fewest, int(_READING_SHARE * left / each))
    return None if sample >= reading.images or reading.images * each <= _LONGEST_READING_SHARE * left else sample


def describe_data(summary: DataSummary) -> list[str]:
    parts = f"{summary.train} training, {summary.validation} validation and {summary.test} test images"
    skipped = [f"Skipped {path}: {reason}." for path, reason in summary.skipped.items()]
    if len(skipped) > 5:
        skipped[5:] = [f"Skipped {len(skipped) - 5} more; `check --json` and result.json list them all."]
    labels = f"The labels come from {summary.labels_from}: {names(summary.classes)}."
    return [f"{len(summary.classes)} classes; {parts}.", labels, *summary.notes, *skipped]
