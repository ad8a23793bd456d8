"""Limits on the network and on the run. Units are parsed here and nowhere else."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta

from archloom.errors import ArchloomError
from archloom.targets.cost import LIMITED_METRICS, Cost

LATENCY_MARGIN = 0.95  # a network is admitted below this share of the limit, so that it also fits when timed again

_UNITS = {
    1e-6: "us µs μs",
    1e-3: "ms msec",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
}
_SECONDS = {spelling: seconds for seconds, spellings in _UNITS.items() for spelling in spellings.split()}
_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}
_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"


@dataclass(frozen=True, init=False)
class Budget:
    """Hard limits, such as `Budget(latency="2ms", params="1M", macs="50M", time="10m")`. Times need units."""

    latency_ms: float | None
    params: int | None
    macs: int | None
    seconds: float | None

    def __init__(
        self,
        *,
        latency: str | timedelta | None = None,
        params: str | int | None = None,
        macs: str | int | None = None,
        time: str | timedelta | None = None,
    ) -> None:
        parsed = {
            "latency_ms": None if latency is None else round(_seconds("latency", latency, "2ms") * 1e3, 9),
            "params": None if params is None else _count("params", params),
            "macs": None if macs is None else _count("macs", macs),
            "seconds": None if time is None else _seconds("time", time, "90s, 10m or 1h30m"),
        }
        vars(self).update(parsed)

    def overridden_by(self, other: Budget) -> Budget:
        combined = Budget()
        vars(combined).update({name: limit or vars(self)[name] for name, limit in vars(other).items()})
        return combined

    def limits(self, margin: float = 1.0) -> dict[str, float]:
        """The limits that are set, by metric. The margin is a factor on those of timings."""
        given = [(metric, limit) for metric in LIMITED_METRICS if (limit := getattr(self, metric.name))]
        return {metric.name: limit * margin if metric.is_timed else limit for metric, limit in given}

    def exceeded_by(self, cost: Cost, margin: float = 1.0) -> list[str]:
        """One phrase for each limit that the cost breaks."""
        broken, limits = [], self.limits(margin)
        for metric in LIMITED_METRICS:
            if (value := getattr(cost, metric.name) or 0) > limits.get(metric.name, math.inf):
                limit = metric.describe_limit(getattr(self, metric.name))
                spare = f", of which {1 - margin:.0%} is kept spare" if metric.is_timed and margin < 1 else ""
                broken.append(f"{metric.describe(value)} against a limit of {limit}{spare}")
        return broken


def _seconds(name: str, value: object, examples: str) -> float:
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    else:
        text = str(value).lower().replace(" ", "")
        term = rf"{_NUMBER}([a-zµμ]+)"
        terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
        if not terms or any(unit not in _SECONDS for _, unit in terms):
            raise ArchloomError(f"Cannot read {name} {value!r}. Give a number with a unit, such as {examples}.")
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in terms)
    if not 0 < seconds < math.inf:
        raise ArchloomError(f"The {name} limit must be above zero, such as {examples}.")
    return seconds


def _count(name: str, value: object) -> int:
    match = re.fullmatch(rf"{_NUMBER}([kmgb]?)", str(value).lower().replace(" ", "").replace("_", ""))
    number = float(match[1]) * _MULTIPLES[match[2]] if match else 0
    if not 1 <= number < math.inf:
        raise ArchloomError(f"Cannot read {name} {value!r}. Give a positive count, such as 250000, 500k or 1.5M.")
    return round(number)
