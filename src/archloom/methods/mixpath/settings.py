"""The [mixpath] table of a settings file."""

from typing import Literal

from pydantic import Field

from archloom.run.request import MethodSettings
from archloom.searching.settings import SamplerName
from archloom.training.settings import RecipeName

MIXPATH_SPACES = ("mobile", "mobile-groups", "s1", "nb101", "macro")


class MixPathSettings(MethodSettings):
    """None stands for a value that follows the space, the limits and the time."""

    table = "mixpath"
    paths: int | None = Field(default=None, ge=1, le=4)
    norm: Literal["single", "count", "set"] = "count"
    sampler: SamplerName = "count"
    width: float | None = Field(default=None, ge=1 / 64, le=8)
    depth: int | None = Field(default=None, ge=1, le=8)
    search_epochs: float | None = Field(default=None, gt=0)
    search_recipe: RecipeName = "supernet"
    strategy: Literal["nsga2", "random"] = "nsga2"
    evaluations: int | None = Field(default=None, ge=1)
    start: Literal["inherited", "scratch"] = "inherited"
