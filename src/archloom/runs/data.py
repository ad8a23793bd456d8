"""What a run records about its images: the summary in result.json, and split.json."""

from archloom.inference.images import FULL_WHITE
from archloom.storage import Document, Value


class DataSummary(Value):
    classes: list[str]
    train: int
    validation: int
    test: int
    height: int
    width: int
    skipped: dict[str, str]  # path: reason
    notes: list[str]
    white: int = FULL_WHITE  # the 16-bit value that stands for 255
    source: str | None = None  # None for data in memory
    sample: int | None = None  # about how many images were read, if there was no time for all


class Split(Document):
    """Which file served what: for each part, paths below the data folder with a digest of the file's bytes."""

    train: dict[str, str]
    validation: dict[str, str]
    test: dict[str, str]
    inherited: list[str] = []  # noqa: RUF012  # what the runs behind --from had seen

    def seen(self) -> set[str]:
        """The digests of the files that have shaped the model."""
        return {*self.train.values(), *self.validation.values(), *self.inherited}
