"""Export with torch.export, for runtimes that start from PyTorch's own graph."""

import copy
import io
import json
from collections.abc import Mapping

import torch
from torch import nn

from archloom.errors import ArchloomError, first_line
from archloom.exports.folding import fold
from archloom.exports.onnx import EXPORTING


def to_pt2(network: nn.Module, size: int, metadata: Mapping[str, object]) -> bytes:
    """The network as a program for any batch size. The metadata goes along as the extra file metadata.json."""
    network, file = fold(copy.deepcopy(network).cpu().eval()), io.BytesIO()
    images, shapes = torch.zeros(2, 3, size, size), torch.export.ShapesCollection()
    shapes[images] = {0: torch.export.Dim.DYNAMIC}
    try:
        with EXPORTING:
            program = torch.export.export(network, (images,), dynamic_shapes=shapes)
    except RuntimeError as error:
        raise ArchloomError(f"torch.export cannot trace this network: {first_line(error)}.") from error
    program.example_inputs = None  # they would be pickled
    torch.export.save(program, file, extra_files={"metadata.json": json.dumps(metadata)})
    return file.getvalue()
