"""The [assemble] table of a settings file."""

from typing import Literal

from pydantic import Field, field_validator

from archloom.run.request import MethodSettings, absolute_if_folder


class AssembleSettings(MethodSettings):
    table = "assemble"
    zoo: tuple[str, ...] | None = Field(default=None, min_length=1)  # None: chosen for the budget
    max_blocks: int = Field(default=4, ge=1, le=8)  # 1 leaves whole and truncated models only
    finish: Literal["all", "stitches"] = "all"
    passes: int = Field(default=60, ge=1)  # the length of a search that has no time limit

    @field_validator("zoo")
    @classmethod
    def _with_full_paths(cls, zoo: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return zoo and tuple(map(absolute_if_folder, zoo))
