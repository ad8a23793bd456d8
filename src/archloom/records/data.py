"""What a run records about its images: the summary in result.json, and split.json."""

from typing import Any

from pydantic import Field, model_validator

from archloom.errors import names
from archloom.inference.images import PixelRule
from archloom.storage import Document, Value


class DataSummary(Value):
    classes: list[str]
    train: int
    validation: int
    test: int
    height: int  # in the cache
    width: int
    skipped: dict[str, str]  # path: reason
    notes: list[str]
    labels_from: str | None = None
    near_copies: int | None = None  # images that have one; None if they were not looked for
    longest_side: int | None = None  # of a typical file
    pixels: PixelRule = PixelRule()
    source: str | None = None  # None for data in memory
    sample: int | None = None  # about how many images were read, if there was no time for all

    def describe(self) -> list[str]:
        parts = f"{self.train} training, {self.validation} validation and {self.test} test images"
        skipped = [f"Skipped {path}: {reason}." for path, reason in self.skipped.items()]
        if len(skipped) > 5:
            skipped[5:] = [f"Skipped {len(skipped) - 5} more; `check --json` and result.json list them all."]
        labels = f"The labels come from {self.labels_from}: {names(self.classes)}."
        return [f"{len(self.classes)} classes; {parts}.", labels, *self.notes, *skipped]

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """0.4.0 stored a white level alone."""
        if not (isinstance(stored, dict) and "white" in stored):
            return stored
        return {**{name: stored[name] for name in stored if name != "white"}, "pixels": PixelRule.from_metadata(stored)}


class Split(Document):
    """Which file served what: for each part, paths below the data folder with a digest of the file's bytes."""

    train: dict[str, str]
    validation: dict[str, str]
    test: dict[str, str]
    inherited: list[str] = []  # noqa: RUF012  # what the runs behind --from had seen
    kin: list[str] = []  # noqa: RUF012  # files that were left out for their likeness to those seen
    source: str | None = None  # as in `DataSummary`
    layout: dict[str, str | list[str]] = {}  # noqa: RUF012  # the settings that the data was read with
    signs: str = Field(default="", pattern="^[0-9a-f]*$")  # `signs_of` the images seen, in hexadecimal

    def seen(self) -> set[str]:
        """The digests of the files that have shaped the model, and of their copies, near-copies and groups."""
        return {*self.train.values(), *self.validation.values(), *self.inherited, *self.kin}
