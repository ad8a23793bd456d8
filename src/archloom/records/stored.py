"""What every trained model offers, whether it is opened from a run folder or from an ONNX file."""

import os
from pathlib import Path

from archloom.errors import ArchloomError
from archloom.inference.session import measure_latency
from archloom.records.folder import RunFolder
from archloom.storage import Value


class Timing(Value):
    latency_ms: float
    made_latency_ms: float | None  # on the machine that made the model


class StoredModel:
    _made_latency_ms: float | None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        self._run = RunFolder(path) if path.is_dir() else None
        self.onnx_path = self._run.onnx if self._run else path
        if not self.onnx_path.exists():
            RunFolder(path).refuse_if_unfinished()
            raise ArchloomError(self._why_missing(path))

    def _why_missing(self, path: Path) -> str:
        if self._run and self._run.weights.exists():
            return f"{path} has no model.onnx. To write it again from the weights: archloom export {path}"
        if self._run and self._run.result.exists():
            return f"{path} has no model.onnx. After --search-only, use: archloom train {self._run.architecture} DATA"
        return f"There is no model at {path}. Give a run folder or an .onnx file."

    def _require_run(self) -> RunFolder:
        if self._run is None:
            raise ArchloomError("An ONNX file holds no PyTorch module. Load the run folder instead.")
        return self._run

    def measure(self) -> Timing:
        """The latency on this machine, taken as a search takes it."""
        latency_ms = measure_latency(self.onnx_path.read_bytes(), rounds=25)
        return Timing(latency_ms=latency_ms, made_latency_ms=self._made_latency_ms)
