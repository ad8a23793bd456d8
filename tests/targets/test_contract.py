"""What every target must do. Timings are compared only between networks whose work differs a hundredfold."""

import numpy as np
import pytest
import torch
from torch import nn

from archloom.exports.signature import Signature
from archloom.targets.catalogue import TARGETS
from archloom.targets.contract import EarlierTiming
from archloom.tasks.language.export import step_signature
from archloom.tasks.language.network import Recurrent

pytestmark = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)

IMAGES = Signature.of_images(48)


def heavy():
    return nn.Sequential(nn.Conv2d(8, 256, 5, padding=2), nn.ReLU(), nn.Conv2d(256, 8, 5, padding=2))


def classifier(middle):
    return nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), middle, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_its_file_answers_as_the_network_in_evaluation_mode_and_leaves_that_alone(target):
    network, images = classifier(nn.Dropout()), torch.rand(1, 3, 48, 48)
    (logits,) = target.run(target.export(network, IMAGES), dict.fromkeys(IMAGES.inputs, images.numpy()))
    assert network.training
    np.testing.assert_allclose(logits, network.eval()(images).detach(), atol=1e-5)


def test_it_takes_several_inputs_and_outputs(target):
    network, inputs = Recurrent(cell="lstm", width=4, words=9).build(), (torch.tensor([5]), torch.rand(1, 8))
    signature = step_signature(network)
    outputs = target.run(
        target.export(network, signature), dict(zip(signature.inputs, map(torch.Tensor.numpy, inputs), strict=True))
    )
    for actual, expected in zip(outputs, network(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)


@pytest.mark.slow
def test_more_work_costs_more(target):
    networks = classifier(nn.Identity()), classifier(heavy())
    light, dear = (target.measure(network, 48) for network in networks)
    assert (light.params, light.macs) == (3 * 8 + 3 * 8, 3 * 8 * 48**2)
    assert dear.latency_ms > 5 * light.latency_ms > 0
    assert target.relative_latency(*(target.export(network, IMAGES) for network in networks)) < 1 / 5
    assert target.measure(networks[0], 48, timed=False).latency_ms is None


def test_time_goes_to_the_unit_that_does_the_work(target):
    first, middle, last = target.unit_timer()([nn.Conv2d(3, 8, 1), heavy(), nn.Conv2d(8, 8, 1)], 48)
    assert middle > 5 * (first + last) > 0


def test_noise_in_the_machine_s_speed_does_not_change_what_fits(target, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHLOOM_CACHE", str(tmp_path))
    timings = iter([1.0, 0.93, 1.06, 2.0, 1.0])
    monkeypatch.setattr(target, "latency", lambda model: next(timings))
    assert [target.reference_ms() for _ in range(5)] == [1.0, 1.0, 1.0, 2.0, 1.0]


@pytest.mark.parametrize(
    ("timings", "earlier_ms", "final_ms", "is_noted"),
    [([9, 4], 1, 4, False), ([9] * 4, 1, 2, True), ([9] * 4, 3, 9, False), ([9] * 4, None, 9, False)],
)
def test_a_file_over_the_limit_gets_further_tries(target, monkeypatch, timings, earlier_ms, final_ms, is_noted):
    left = list(timings)
    monkeypatch.setattr(target, "latency", lambda model, rounds: left.pop(0))
    monkeypatch.setattr(target, "relative_latency", lambda model, other: 2)
    latency_ms, notes = target.final_latency(b"", 5, earlier_ms and EarlierTiming(earlier_ms, bytes))
    assert (latency_ms, bool(notes), left) == (final_ms, is_noted, [])
