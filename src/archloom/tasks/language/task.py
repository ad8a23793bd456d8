"""Language modelling as a task: reading its text, and what the commands do with its runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.methods.gdas.settings import RECURRENT
from archloom.records.folder import RunFolder
from archloom.records.result import Export
from archloom.run.run import Run
from archloom.run.stage import Stage
from archloom.storage import write_bytes
from archloom.tasks.contract import ExportRequest, Task
from archloom.tasks.language.corpus import read_corpus
from archloom.tasks.language.naming import is_recurrent
from archloom.tasks.language.predictor import TextPredictor
from archloom.tasks.language.result import TextCheck, TextResult


class LanguageModelling(Task):
    result_type = TextResult
    open_model = staticmethod(TextPredictor)

    def __init__(self, data: Data, run: Run) -> None:
        for_images = {"--size": run.request.size, "--from": run.request.from_, "--ray": run.request.ray}
        for option, value in for_images.items():
            if value is not None:
                raise ArchloomError(f"{option} is for images, and has no use with a recurrent cell. Leave it out.")
        self.run, self._corpus = run, read_corpus(data)
        self.digest = self._corpus.digest

    @staticmethod
    def claims(space: str | None, architecture: str | Path | None) -> bool:
        return is_recurrent(architecture) if architecture else space == RECURRENT

    def describe(self) -> list[str]:
        return self._corpus.summary.describe()

    @contextmanager
    def stages(self) -> Iterator[list[Stage]]:
        from archloom.tasks.language.learner import LanguageLearner

        yield LanguageLearner(self._corpus, self.run).stages()

    @classmethod
    def check(cls, data: Data, run: Run) -> TextCheck:
        corpus = cls(data, run)._corpus
        from archloom.run.runtime import working
        from archloom.tasks.language.learner import LanguageLearner

        with working(run.clock):
            method = LanguageLearner(corpus, run).method
            shape, cost = method.shape, method.sizing.cost(method.shape)
            return TextCheck(data=corpus.summary, smallest=method.smallest(), width=shape.width, cost=cost)

    @staticmethod
    def report(folder: RunFolder, result: TextResult) -> Path:
        from archloom.tasks.language.report import write_report

        return write_report(result, folder)

    @classmethod
    def export(cls, folder: RunFolder, result: TextResult, request: ExportRequest) -> Export:
        """Writes the run's own file, or a copy of it."""
        if request.format != "onnx" or request.int8 or request.candidate is not None:
            raise ArchloomError("A language model has one export, in ONNX. Leave out --format, --int8 and --candidate.")
        path = request.free_path(folder, folder.onnx.name)
        cls._restore(folder, None)
        write_bytes(path, folder.onnx.read_bytes())
        return Export(path=path, description=result.description, architecture=None)

    def restore(self) -> None:
        self._restore(self.run.folder, self._corpus.words)

    @classmethod
    def _restore(cls, folder: RunFolder, words: Sequence[str] | None) -> None:
        def export() -> bytes:
            from archloom.tasks.language.export import export_weights

            return export_weights(folder, words)

        cls.restore_onnx(folder, folder.read_result(TextResult), export)
