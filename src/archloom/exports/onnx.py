"""Export to ONNX, checked against the module it came from."""

import copy
import io
import json
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.exports.folding import fold
from archloom.inference.images import FULL_WHITE, resize_rule
from archloom.inference.predictor import Predictor
from archloom.inference.session import INPUT, OUTPUT
from archloom.storage import FORMAT

_OPSET = 17
_TOLERANCE = 2e-3  # of the largest logit


def to_onnx(network: nn.Module, size: int) -> bytes:
    """The bare graph of a classifier."""
    images = torch.zeros(2, 3, size, size)  # a batch of one would be taken for a constant
    return traced(fold(copy.deepcopy(network).cpu().eval()), {INPUT: images}, [OUTPUT])


def traced(network: nn.Module, examples: Mapping[str, Tensor], outputs: Sequence[str]) -> bytes:
    """For any batch size.

    This is torch's tracing exporter: it takes 0.4 s for a MobileNet where the torch.export one takes 9 s, which
    lets a search time real files.
    """
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(examples.values()),
            file,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*examples, *outputs)},
            opset_version=_OPSET,
            dynamo=False,
        )
    return file.getvalue()


def export_classifier(network: nn.Module, classes: Sequence[str], images: Tensor, white: int = FULL_WHITE) -> bytes:
    """A self-describing file that gives the network's answers on `images`, alone and in a batch."""
    size = images.shape[-1]
    model = with_metadata(to_onnx(network, size), **describing(classes, size, white))
    if error := mismatch(network.cpu().eval(), Predictor(model), images):
        raise ArchloomError(f"The ONNX export differs from the trained network by {error:.3g} in a logit.")
    return model


def example_images(size: int) -> Tensor:
    return torch.rand(2, 3, size, size, dtype=torch.float32, generator=torch.Generator().manual_seed(0))


def describing(classes: Sequence[str], size: int, white: int) -> dict[str, object]:
    return {"format": FORMAT, "classes": list(classes), "size": size, "resize": resize_rule(white)}


def with_metadata(model: bytes, **entries: object) -> bytes:
    graph = onnx.load_from_string(model)
    graph.producer_name = "archloom"
    earlier = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, earlier | {key: json.dumps(value) for key, value in entries.items()})
    return graph.SerializeToString()


@torch.no_grad()
def mismatch(network: nn.Module, predictor: Predictor, images: Tensor) -> float:
    """The largest difference in a logit, for one image alone or in the batch; zero if it is only rounding."""
    expected = network(images.clone())
    for count in (1, len(images)):
        actual = torch.from_numpy(predictor.logits(images[:count].contiguous().numpy()))
        error = float((actual - expected[:count]).abs().max())
        if not error <= _TOLERANCE * max(1.0, float(expected.abs().max())):
            return error
    return 0
