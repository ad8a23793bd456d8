"""One step of a language model as an ONNX file, checked against the module."""

import copy
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from archloom.errors import ArchloomError
from archloom.exports.onnx import traced, with_metadata
from archloom.networks.weights import load_weights, read_tensors
from archloom.pipeline.exporting import NOT_TRAINED, Export, free_path
from archloom.pipeline.restoring import restore_onnx
from archloom.runs.folder import RunFolder
from archloom.storage import FORMAT, write_bytes
from archloom.text.network import LanguageNetwork, Recurrent
from archloom.text.predictor import INPUTS, OUTPUTS, TextPredictor
from archloom.text.result import TextResult

_COMPARED_STEPS, _TOLERANCE = 3, 2e-3


@torch.no_grad()
def export_step(network: LanguageNetwork, words: Sequence[str]) -> bytes:
    network = copy.deepcopy(network).cpu().eval()
    examples = dict(zip(INPUTS, (torch.arange(2), network.start(2)), strict=True))
    model = with_metadata(traced(network, examples, OUTPUTS), format=FORMAT, words=list(words))
    predictor, state = TextPredictor(model), network.start(1)
    for word in torch.arange(_COMPARED_STEPS)[:, None] % len(words):
        exported = predictor.step(word.numpy(), state.numpy())
        expected, state = network(word, state)
        if not all(np.allclose(a, b, _TOLERANCE, _TOLERANCE) for a, b in zip(exported, (expected, state), strict=True)):
            raise ArchloomError("The ONNX export differs from the trained network.")
    return model


def export_weights(folder: RunFolder, words: Sequence[str] | None = None) -> bytes:
    """The ONNX file from a run's weights, which since 0.5 have the vocabulary with them."""
    if not (words := words or json.loads(read_tensors(folder.weights)[1].get("words", "[]"))):
        raise ArchloomError(
            f"{folder.onnx} is missing or damaged, and held the only copy of the vocabulary. "
            "Repeat the run's command, which writes the file again without training."
        )
    network = Recurrent.read(folder.architecture).build()
    load_weights(network, folder.weights)
    return export_step(network, words)


def export_run(folder: RunFolder, out: Path | None) -> Export:
    """`archloom export` for a language model: the run's own file, or a copy of it at `out`."""
    result = folder.read_result(TextResult)
    if result.test_perplexity is None:
        raise ArchloomError(NOT_TRAINED)
    path = free_path(folder, out, folder.onnx.name)
    restore_onnx(folder, result, TextPredictor, partial(export_weights, folder))
    write_bytes(path, folder.onnx.read_bytes())
    return Export(path=path, description=result.description, architecture=None)
