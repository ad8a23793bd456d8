"""Export to ONNX, checked against the module it came from."""

import copy
import io
import json
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.exports.folding import fold
from archloom.exports.signature import Signature
from archloom.inference.images import PixelRule
from archloom.inference.predictor import Predictor
from archloom.storage import FORMAT

_OPSET = 17
_TOLERANCE = 2e-3  # of the largest logit
EXPORTING = threading.RLock()  # torch's exporters keep their state in globals


class ExportError(ArchloomError):
    """A network has no faithful ONNX file. Whoever knows where the network came from can add the cure."""


def to_onnx(network: nn.Module, size: int) -> bytes:
    """The bare graph of a classifier."""
    return traced(network, Signature.of_images(size))


def traced(network: nn.Module, signature: Signature) -> bytes:
    """The graph of a folded copy of the network in evaluation mode, for any batch size.

    This is torch's tracing exporter: it takes 0.4 s for a MobileNet where the torch.export one takes 9 s, which
    lets a search time real files.
    """
    network, file = fold(copy.deepcopy(network).cpu().eval()), io.BytesIO()
    with _exporting(network):
        torch.onnx.export(
            network,
            tuple(signature.inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(signature.inputs),
            output_names=signature.outputs,
            dynamic_axes={name: {0: "batch"} for name in (*signature.inputs, *signature.outputs)},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


@contextmanager
def _exporting(network: nn.Module) -> Iterator[None]:
    """One export at a time, in silence, and with a failure told in one line."""
    # The exporter always turns on its log, which prints the graph to stdout on a failure. It then runs the network.
    silencing = network.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    with silencing, EXPORTING, warnings.catch_warnings(action="ignore"):
        try:
            yield
        except RuntimeError as error:
            reason = re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
            raise ExportError(f"The network cannot be exported to ONNX: {reason}.") from error


def export_classifier(
    network: nn.Module, classes: Sequence[str], images: Tensor, rule: PixelRule = PixelRule()
) -> bytes:
    """A self-describing file that gives the network's answers on `images`, alone and in a batch."""
    size = images.shape[-1]
    model = with_metadata(to_onnx(network, size), **describing(classes, size, rule))
    if difference := mismatch(network.cpu().eval(), Predictor(model), images):
        raise ExportError(f"The ONNX export differs from the network: {difference}.")
    return model


def example_images(size: int) -> Tensor:
    """Three random images: one more than an export is traced with, to expose a batch size that became a constant."""
    return torch.rand(3, 3, size, size, dtype=torch.float32, generator=torch.Generator().manual_seed(0))


def describing(classes: Sequence[str], size: int, rule: PixelRule) -> dict[str, object]:
    return {"format": FORMAT, "classes": list(classes), "size": size, "resize": rule.as_metadata()}


def with_metadata(model: bytes, **entries: object) -> bytes:
    graph = onnx.load_from_string(model)
    graph.producer_name = "archloom"
    earlier = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, earlier | {key: json.dumps(value) for key, value in entries.items()})
    return graph.SerializeToString()


@torch.no_grad()
def mismatch(network: nn.Module, predictor: Predictor, images: Tensor) -> str | None:
    """How the file's answers differ from the network's, for one image alone or in the batch, beyond rounding."""
    expected = network(images.clone())
    for count in (1, len(images)):
        try:
            actual = torch.from_numpy(predictor.logits(images[:count].contiguous().numpy()))
        except Fail, InvalidArgument, RuntimeException:
            return f"it cannot run on a batch of {count}"
        if actual.shape != (wanted := (count, len(predictor.classes))) or actual.shape != expected[:count].shape:
            return f"for a batch of {count} it gives the shape {tuple(actual.shape)}, not {wanted}"
        error = float((actual - expected[:count]).abs().max())
        if not error <= _TOLERANCE * max(1.0, float(expected.abs().max())):
            return f"a logit is off by {error:.3g} in a batch of {count}"
    return None
