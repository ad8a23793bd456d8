"""How long the fixed parts of a run will take."""

from archloom.cores import usable_cores
from archloom.cost.budget import Cost
from archloom.data.dataset import Dataset
from archloom.training.evaluation import CALIBRATION_IMAGES
from archloom.training.throughput import Throughput

_TIMED_CALLS = 100  # of a slow network; a fast one's fit in the fixed allowance
_OPENING_PASSES = 9  # the probe, the norms, and one for each augmentation to test
_FEWEST_TRAINING_IMAGES = 1000


def closing_seconds(dataset: Dataset, cost: Cost, throughput: Throughput) -> float:
    """For calibrating, validating, exporting, timing and testing the winner, and for the report."""
    latency_ms = cost.latency_ms or 1e3 * throughput.forward_seconds(cost.work, usable_cores())
    images = len(dataset.validation) + min(len(dataset.train), CALIBRATION_IMAGES)
    export = 4 + cost.params / 5e6 + latency_ms / 1e3 * _TIMED_CALLS
    return export + 1.2 * (throughput.forward_seconds(cost.work, images) + dataset.testing_seconds(latency_ms))


def shortest_run_seconds(dataset: Dataset, cost: Cost, throughput: Throughput) -> float:
    """To start one network, choose its augmentation, train it for a few steps and close."""
    opening = throughput.forward_seconds(cost.work, _OPENING_PASSES * min(len(dataset.train), CALIBRATION_IMAGES))
    training = throughput.training_seconds(cost.work, min(_FEWEST_TRAINING_IMAGES, 2 * len(dataset.train)))
    return opening + training + closing_seconds(dataset, cost, throughput)
