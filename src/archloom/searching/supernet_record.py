"""The description that is stored with a supernet's weights."""

from pathlib import Path
from typing import Any

from archloom.errors import ArchloomError
from archloom.networks.weights import read_tensors
from archloom.nn.choice import NormKey
from archloom.records.folder import RunFolder
from archloom.storage import Document


class SupernetRecord(Document):
    architecture: dict[str, Any]  # without decisions
    norm: NormKey
    paths: int | None = None
    data_digest: str
    layers_digest: str | None = None  # of a user's own space
    images: int | None = None  # that the search saw; None stands for all
    epochs: float
    losses: list[float]

    @classmethod
    def of(cls, path: Path) -> SupernetRecord:
        run = path.parent
        if not path.is_file() and RunFolder(run).weights.is_file():
            raise ArchloomError(
                f"To go on from the weights of {run}, use: archloom train {run} DATA --from {run} --out NEW. "
                "`search --from` takes only a run of --method mixpath."
            )
        if not path.is_file():
            raise ArchloomError(
                f"{run} holds no supernet and no trained weights. "
                "Give `search --from` a run of --method mixpath, or `train --from` any finished run."
            )
        return cls.parse(read_tensors(path)[1].get("supernet", ""), path)
