"""The cost of a network, in named metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from archloom.progress import count


@dataclass(frozen=True)
class Cost:
    """For one example. Each field is a metric."""

    params: int
    macs: int
    latency_ms: float | None = None  # None if it has been neither timed nor estimated
    training_cost: int = 0  # proportional to the time it takes to train on one example

    def limited(self) -> dict[str, Any]:
        """The metrics that a budget can limit, by name."""
        return {metric.name: getattr(self, metric.name) for metric in LIMITED_METRICS}


@dataclass(frozen=True)
class Metric:
    """A field of `Cost` that `Budget` limits under the same name."""

    name: str
    describe: Callable[[float], str]
    describe_limit: Callable[[float], str] = count
    is_timed: bool = False  # a timing is noisy, so a network is admitted only with a margin


LIMITED_METRICS = (
    Metric("params", "{:,} parameters".format),
    Metric("macs", "{:,} MACs".format),
    Metric("latency_ms", "{:.3g}ms".format, "{:g}ms".format, is_timed=True),
)
