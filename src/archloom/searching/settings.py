"""The settings of the shared searches. A method's own table extends them."""

from typing import Literal

from pydantic import Field, PositiveFloat

from archloom.storage import Value

SamplerName = Literal["count", "bernoulli", "fair"]


class GumbelSettings(Value):
    gradient: Literal["selected", "offset"] = "selected"
    temperature: tuple[PositiveFloat, PositiveFloat] = (10, 0.1)
    logit_rate: float | None = Field(default=None, gt=0)
    warm_up: float = Field(default=0.15, ge=0, lt=1)
