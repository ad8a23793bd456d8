import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from archloom.training.ridge import RidgeProbe, best_inverse_temperature


@pytest.mark.parametrize("width", [7, 60])
def test_held_out_responses_equal_refitting_without_each_image(width):
    features, variants, labels = torch.randn(30, width), torch.randn(30, width), torch.arange(30) % 3
    probe = RidgeProbe(features, labels, 3)
    x, other = (((each - features.mean(0)) / features.std(0)).numpy() for each in (features, variants))
    for image in range(30):
        others = np.arange(30) != image
        expected = Ridge(alpha=2 * width).fit(x[others], np.eye(3)[labels[others]]).predict([x[image], other[image]])
        actual = [probe.held_out[image].numpy(), probe.held_out_on(variants)[image].numpy()]
        assert np.allclose(actual, expected, atol=1e-3)


def test_many_useless_features_score_at_chance_and_one_useful_one_does_not():
    labels = torch.arange(200) % 2
    assert RidgeProbe(torch.randn(200, 1000), labels, 2).score() == pytest.approx(0.5, abs=0.05)
    assert RidgeProbe(labels[:, None] + 0.1 * torch.randn(200, 1), labels, 2).score() > 0.95


def test_a_planted_temperature_is_recovered():
    logits = torch.randn(20_000, 4)
    labels = torch.distributions.Categorical(logits=2.3 * logits).sample()
    assert best_inverse_temperature(logits, labels, torch.logspace(-1, 1, 9))[0] == pytest.approx(2.3, rel=0.07)
