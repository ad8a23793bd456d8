"""Text as the subject of a run. Reading it needs no torch."""

from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.pipeline.plan import Plan
from archloom.pipeline.restoring import restore_onnx
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Decided, Journal
from archloom.runs.ledger import Ledger
from archloom.text.corpus import read_corpus
from archloom.text.result import TextCheck, TextResult


class Text:
    sample: int | None = None

    def __init__(self, data: Data, plan: Plan, earlier: Journal | None = None) -> None:
        for option, value in (
            ("--size", plan.request.size),
            ("--from", plan.request.from_),
            ("--ray", plan.request.ray),
        ):
            if value is not None:
                raise ArchloomError(f"{option} is for images, and has no use with a recurrent cell. Leave it out.")
        self._plan, self._corpus = plan, read_corpus(data)
        self.digest = self._corpus.digest

    def former_digests(self) -> Container[str]:
        return set()

    def describe(self) -> list[str]:
        return self._corpus.summary.describe()

    def set_up(
        self, folder: RunFolder, decided: Decided, is_new: bool
    ) -> AbstractContextManager[Callable[[Ledger], TextResult]]:
        from archloom.text.setup import Setup
        from archloom.text.steps import run_steps

        return nullcontext(partial(run_steps, Setup(self._corpus, self._plan, decided, is_new)))

    @staticmethod
    def check(data: Data, plan: Plan) -> TextCheck:
        corpus = Text(data, plan)._corpus
        from archloom.pipeline.conditions import working
        from archloom.text.setup import Setup

        with working(plan.clock):
            return Setup(corpus, plan, Decided()).check()

    @staticmethod
    def result(folder: RunFolder) -> TextResult:
        return folder.read_result(TextResult)

    def restore_model(self, folder: RunFolder) -> None:
        from archloom.text.predictor import TextPredictor

        def export() -> bytes:
            from archloom.text.export import export_weights

            return export_weights(folder, self._corpus.words)

        restore_onnx(folder, Text.result(folder), TextPredictor, export)

    @staticmethod
    def report(folder: RunFolder) -> Path:
        result = Text.result(folder)
        from archloom.text.report import write_report

        return write_report(result, folder)
