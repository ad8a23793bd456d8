"""Writing a finished run's model.onnx again from its weights. Finding it whole needs no torch."""

from collections.abc import Callable
from contextlib import suppress

from archloom.errors import ArchloomError
from archloom.progress import say
from archloom.runs.clock import Clock
from archloom.runs.folder import RunFolder
from archloom.runs.result import Outcome
from archloom.storage import write_bytes


def restore_onnx(
    folder: RunFolder, result: Outcome, open_model: Callable[[bytes], object], export: Callable[[], bytes]
) -> None:
    """If the file is missing or `open_model` refuses it, replace it by what `export` makes of the weights."""
    if result.request.get("search_only"):
        return
    with suppress(FileNotFoundError, ArchloomError):
        open_model(folder.onnx.read_bytes())
        return
    from archloom.exports.onnx import with_metadata
    from archloom.networks.weights import is_whole
    from archloom.pipeline.conditions import working

    if not is_whole(folder.weights):
        raise ArchloomError(
            f"{folder.onnx} and {folder.weights.name} are both missing or damaged. "
            "Put one of them back, or start a new run with another --out."
        )
    with working(Clock()):
        write_bytes(folder.onnx, with_metadata(export(), latency_ms=result.latency_ms))
    say(f"{folder.onnx} was missing or damaged, and has been written again from the weights.")
