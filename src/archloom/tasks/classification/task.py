"""Classification as a task: reading its images, and what the commands do with its runs."""

from collections.abc import Container, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from archloom.clock import OffTheClock
from archloom.data.dataset import Allowance, Dataset, Reading, read_dataset
from archloom.data.layout import Layout
from archloom.data.sources import Data
from archloom.data.store import PixelStore
from archloom.errors import ArchloomError
from archloom.inference.predictor import Predictor
from archloom.records.data import DataSummary, Split
from archloom.records.folder import RunFolder
from archloom.records.result import Export, Result
from archloom.run.migration import read_journal
from archloom.run.request import Request
from archloom.run.run import Run
from archloom.run.stage import Stage
from archloom.storage import Document
from archloom.targets.cost import Cost
from archloom.tasks.contract import ExportRequest, Task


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


class Classification(Task):
    result_type = Result
    open_model = staticmethod(Predictor)

    def __init__(self, data: Data, run: Run) -> None:
        self.run = run
        self.dataset = _read(data, run.request, self._images_to_read, run.clock.paused)
        self.digest, self.sample = self.dataset.digest, self.dataset.summary.sample
        if run.is_new:
            run.plan.require(self.dataset.testing_seconds(0), "read the test images")

    def _images_to_read(self, reading: Reading) -> int | None:
        """None for all of them, or as many as the time allows. A run keeps its number, and so does its supernet."""
        run, policy, left = self.run, self.run.policy.time, self.run.plan.seconds_left
        if not run.is_new:
            return run.journal.data_sample
        reused = None if run.request.architecture else run.request.from_
        with suppress(ArchloomError):  # a supernet can be used without its run's journal
            if reused and (journal := read_journal(RunFolder(Path(reused)))):
                return journal.data_sample
        if left is None:
            return None
        seconds = reading.seconds_an_image()
        run.plan.require(reading.fewest * seconds, "decode the images")
        sample = max(reading.fewest, int(policy.reading_share * left / seconds))
        has_time_for_all = sample >= reading.images or reading.images * seconds <= policy.longest_reading_share * left
        return None if has_time_for_all else sample

    @staticmethod
    def claims(space: str | None, architecture: str | Path | None) -> bool:
        return True

    def describe(self) -> list[str]:
        return self.dataset.summary.describe()

    @contextmanager
    def stages(self) -> Iterator[list[Stage]]:
        from archloom.stages.lineup import image_stages, set_up, start_workers
        from archloom.tasks.classification.learner import Classifier
        from archloom.workers import distributed

        distributed.prepare(partial(_open_store, self.run.request, self.sample))
        with start_workers(self.dataset, self.run) as executor:
            learner, notes = set_up(Classifier, self.dataset, self.run, executor)
            for note in notes:
                self.run.note(note)
            yield image_stages(learner)

    @classmethod
    def check(cls, data: Data, run: Run) -> Check:
        with run.clock.paused():  # all the images, which a search then finds in the cache
            dataset = _read(data, run.request, lambda _: None)
        run.plan.require(dataset.testing_seconds(0), "read the test images")
        from archloom.run.runtime import working
        from archloom.stages.lineup import set_up
        from archloom.tasks.classification.learner import Classifier

        with working(run.clock):
            learner, notes = set_up(Classifier, dataset, run)
        names, methods = list(learner.methods), list(learner.methods.values())
        stock = [proposal for method in methods for proposal in method.largest_stock_models()]
        return Check(
            data=dataset.summary,
            method=names[0],
            methods=names,
            notes=notes,
            smallest=methods[0].smallest(),
            stock_models={each.architecture.describe(): each.estimate for each in stock},
            search_seconds=sum(run.plan.search_seconds(name, names) or 0 for name in names) or None,
            training_seconds=run.plan.training_seconds(names),
        )

    @staticmethod
    def report(folder: RunFolder, result: Result) -> Path:
        from archloom.reports.page import write_report

        return write_report(result, folder)

    @classmethod
    def export(cls, folder: RunFolder, result: Result, request: ExportRequest) -> Export:
        from archloom.tasks.classification.exporting import export

        return export(folder, result, request, partial(cls._restore, folder, result, request))

    def restore(self) -> None:
        folder = self.run.folder
        self._restore(folder, folder.read_result(Result), ExportRequest(space=self.run.own_space))

    @classmethod
    def _restore(cls, folder: RunFolder, result: Result, request: ExportRequest) -> None:
        def export() -> bytes:
            from archloom.tasks.classification.exporting import export_weights

            return export_weights(folder, result, result.candidates[result.winner], request.space)

        cls.restore_onnx(folder, result, export)

    def former_digests(self) -> Container[str]:
        return self.dataset.former_digests()

    def salvage(self) -> str:
        from archloom.tasks.classification.salvage import salvage

        return salvage(self.run, self.dataset)


def _open_store(request: Request, sample: int | None, data: Data) -> PixelStore:
    """What each of torchrun's other ranks does with its own copy of the data."""
    return _read(data, request, lambda _: sample).train.store


def _read(data: Data, request: Request, allow: Allowance, downloading: OffTheClock = nullcontext) -> Dataset:
    split = RunFolder(Path(request.from_)).split if request.from_ else None
    earlier = Split.read(split) if split and split.exists() else None
    return read_dataset(data, request.size, allow, downloading, earlier, Layout.among(dict(request)))
