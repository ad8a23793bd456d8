"""One step of a language model as an ONNX file, checked against the module."""

import copy
import json
from collections.abc import Sequence

import numpy as np
import torch

from archloom.errors import ArchloomError
from archloom.exports.onnx import traced, with_metadata
from archloom.exports.signature import Signature
from archloom.networks.weights import load_weights, read_tensors
from archloom.records.folder import RunFolder
from archloom.storage import FORMAT
from archloom.tasks.language.network import LanguageNetwork, Recurrent
from archloom.tasks.language.predictor import INPUTS, OUTPUTS, TextPredictor

_COMPARED_STEPS, _TOLERANCE = 3, 2e-3


def step_signature(network: LanguageNetwork) -> Signature:
    return Signature(dict(zip(INPUTS, (torch.arange(2), network.start(2).cpu()), strict=True)), OUTPUTS)


@torch.no_grad()
def export_step(network: LanguageNetwork, words: Sequence[str]) -> bytes:
    network = copy.deepcopy(network).cpu().eval()
    model = with_metadata(traced(network, step_signature(network)), format=FORMAT, words=list(words))
    predictor, state = TextPredictor(model), network.start(1)
    for word in torch.arange(_COMPARED_STEPS)[:, None] % len(words):
        exported = predictor.step(word.numpy(), state.numpy())
        expected, state = network(word, state)
        if not all(np.allclose(a, b, _TOLERANCE, _TOLERANCE) for a, b in zip(exported, (expected, state), strict=True)):
            raise ArchloomError("The ONNX export differs from the trained network.")
    return model


def export_weights(folder: RunFolder, words: Sequence[str] | None = None) -> bytes:
    """The ONNX file from a run's weights, and `words` if those were stored without the vocabulary, as 0.4.0 did."""
    if not (words := words or json.loads(read_tensors(folder.weights)[1].get("words", "[]"))):
        raise ArchloomError(
            f"{folder.onnx} is missing or damaged, and held the only copy of the vocabulary. "
            "Repeat the run's command, which writes the file again without training."
        )
    network = Recurrent.read(folder.architecture).build()
    load_weights(network, folder.weights)
    return export_step(network, words)
