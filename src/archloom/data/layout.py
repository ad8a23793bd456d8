"""The settings that say how data is laid out. They are needed only where the files leave that in doubt."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError, field_validator

from archloom.errors import ArchloomError
from archloom.storage import Value, explain

FOLDERS, SUBFOLDERS, NAMES = "folders", "subfolders", "names"  # for `labels`; anything else is a table or a column
NONE, IMAGE = "none", "image"


class Layout(Value):
    labels: str | None = None
    group: str | None = None  # a column, SUBFOLDERS or NONE; with IMAGE, near-copies are independent too
    split: str | None = None  # a column, or NONE to pool the given parts
    ignore: tuple[str, ...] = ()  # patterns of files and folders

    @staticmethod
    def among(settings: Mapping[str, Any]) -> Layout:
        try:
            return Layout.model_validate({name: settings[name] for name in Layout.model_fields if settings.get(name)})
        except ValidationError as error:
            raise ArchloomError(f"Check the settings. {explain(error)}.") from None

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_several(cls, patterns: str | Iterable[str]) -> Any:
        return (patterns,) if isinstance(patterns, str) else patterns
