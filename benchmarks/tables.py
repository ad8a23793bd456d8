"""Published results, which are looked up only after a search has ended."""

import csv
import gzip
from pathlib import Path

from archloom import ArchloomError


def read_table(folder: Path | None, name: str) -> list[dict[str, str]]:
    if folder is None or not (folder / name).is_file():
        raise ArchloomError(f"This benchmark needs --tables with a folder that holds {name}; see docs/benchmarks.md.")
    with (gzip.open if name.endswith(".gz") else open)(folder / name, "rt", newline="") as file:
        return list(csv.DictReader(file))


def required(data: Path | None) -> Path:
    if data is None:
        raise ArchloomError("This benchmark needs --data with real images; see docs/benchmarks.md.")
    return data
