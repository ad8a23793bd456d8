from datetime import timedelta

import pytest
import timm
import torchvision

from archloom import ArchloomError, Budget
from archloom.targets.cost import Cost
from archloom.targets.counting import count_network


@pytest.mark.parametrize(
    ("limit", "field", "value"),
    [
        ({"latency": "0.5ms"}, "latency_ms", 0.5),
        ({"latency": "250 µs"}, "latency_ms", 0.25),
        ({"time": "1h30m"}, "seconds", 5400),
        ({"time": "5 minutes"}, "seconds", 300),
        ({"time": timedelta(minutes=2)}, "seconds", 120),
        ({"params": "1.5M"}, "params", 1_500_000),
        ({"params": 1e6}, "params", 1_000_000),
        ({"macs": "2G"}, "macs", 2_000_000_000),
    ],
)
def test_limits_are_read_with_their_units(limit, field, value):
    assert getattr(Budget(**limit), field) == value


@pytest.mark.parametrize(
    "limit",
    [{"latency": 2}, {"time": "10"}, {"time": "0s"}, {"latency": "-1ms"}, {"latency": "1,5ms"}, {"params": "1MB"}],
)
def test_an_unclear_limit_is_refused(limit):
    with pytest.raises(ArchloomError, match="such as"):
        Budget(**limit)


def test_the_margin_applies_to_latency_alone():
    budget, cost = Budget(latency="1ms", params=100), Cost(100, 5, 0.99)
    assert not budget.exceeded_by(cost)
    assert len(budget.exceeded_by(cost, margin=0.95)) == 1


def test_counts_match_published_figures():
    published = torchvision.models.ResNet18_Weights.DEFAULT.meta
    counts = count_network(torchvision.models.resnet18(), 224)
    assert (counts.params, round(counts.macs / 1e9, 3)) == (published["num_params"], published["_ops"])


def test_attention_is_counted():
    tokens, width = 197, 192
    block = 12 * tokens * width**2 + 2 * tokens**2 * width
    expected = 196 * 768 * width + 12 * block + width * 1000
    assert count_network(timm.create_model("vit_tiny_patch16_224"), 224).macs == expected
