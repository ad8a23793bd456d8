"""Keeping the pieces of a long benchmark, so that it resumes and a rival need not run twice."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from archloom.storage import digest, write_bytes


def results_folder(benchmark: str, data: Path) -> Path:
    folder = Path("benchmark-results") / benchmark / f"{data.resolve().name}-{digest(os.fsencode(data.resolve()))[:6]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def kept(folder: Path, name: str, compute: Callable[[], Any]) -> Any:
    """Delete the file to measure again."""
    path = folder / f"{name}.json"
    if not path.exists():
        write_bytes(path, json.dumps(compute()).encode())
    return json.loads(path.read_text())
