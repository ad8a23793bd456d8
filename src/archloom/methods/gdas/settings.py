"""The [gdas] table of a settings file."""

from typing import Any, Literal

from pydantic import Field

from archloom.run.request import MethodSettings
from archloom.searching.settings import GumbelSettings
from archloom.training.settings import RecipeName

GDAS_SPACES = ("darts", "darts-frc", "nb201")
RECURRENT = "recurrent"  # GDAS's space for text


class GdasSettings(GumbelSettings, MethodSettings):
    """None stands for a value that follows the images, the limits and the time."""

    table = "gdas"
    preset: Literal["paper"] | None = None
    width: int | None = Field(default=None, ge=4, le=2048)
    depth: int | None = Field(default=None, ge=1, le=32)
    search_width: int | None = Field(default=None, ge=4, le=512)
    search_depth: int | None = Field(default=None, ge=1, le=32)
    search_size: int | None = Field(default=None, ge=8, le=1024)
    search_epochs: float | None = Field(default=None, gt=0)
    search_recipe: RecipeName = "supernet"
    least_spent: float | None = Field(default=None, ge=0, le=1)

    def for_space(self, space: str | None) -> GdasSettings:
        """These settings, with the preset filled in wherever nothing else was given."""
        if self.preset is None:
            return self
        paper = {"search_recipe": "gdas-search", "search_epochs": 250, "logit_rate": 3e-4, "warm_up": 0}
        paper |= {"least_spent": 0, "gradient": "offset" if space == "nb201" else "selected"}
        if space in GDAS_SPACES:
            paper |= {"search_width": 16, "search_depth": 5 if space == "nb201" else 2, "search_size": 32}
        if space == RECURRENT:
            paper |= {"search_recipe": "gdas-ptb", "search_epochs": 200, "search_width": 300}
            paper |= {"logit_rate": 3e-3, "temperature": (10, 1)}
        return self.replace(**{name: value for name, value in paper.items() if name not in self.model_fields_set})

    def identity(self, space: str | None) -> dict[str, Any]:
        may_override = self.preset or space == RECURRENT
        return super().identity(space) | ({"gdas setting": self._overriding_defaults(space)} if may_override else {})

    def _overriding_defaults(self, space: str | None) -> dict[str, Any]:
        """The settings that were given at their default value and yet change the run, as they do under the preset."""
        unnamed = GdasSettings(**self.model_dump(exclude_defaults=True))
        given, implied = (each.for_space(space).model_dump(mode="json") for each in (self, unnamed))
        if space == RECURRENT and "search_recipe" in self.model_fields_set:  # text has another recipe by default
            implied["search_recipe"] = unnamed.model_dump(exclude_defaults=True).get("search_recipe")
        return {name: value for name, value in given.items() if value != implied[name]}
