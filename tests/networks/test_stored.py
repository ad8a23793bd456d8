"""Networks that an earlier release stored must give the logits that were stored with them."""

import json
from pathlib import Path

import pytest
import torch

from archloom.networks.families import read_architecture
from archloom.networks.weights import load_weights, read_tensors

FOLDER = Path(__file__).parents[1] / "fixtures" / "families-format-1"
IMAGES = torch.arange(8 * 3 * 16 * 16).square().remainder(251).view(8, 3, 16, 16) / 250


@pytest.mark.parametrize("name", ["darts", "nb201", "mobile", "mlp", "cnn"])
def test_a_stored_network_computes_what_it_did(name):
    weights = FOLDER / f"{name}.safetensors"
    network = load_weights(read_architecture(FOLDER / f"{name}.json").build(), weights)
    expected = torch.tensor(json.loads(read_tensors(weights)[1]["logits"]))
    assert expected.std(0).min() > 1e-3
    torch.testing.assert_close(network(IMAGES), expected, atol=3e-4, rtol=0)
