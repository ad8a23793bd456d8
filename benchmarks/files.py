"""Time and peak memory as the number of images grows tenfold."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import archloom
from archloom.targets.timings import tables_folder
from benchmarks.images import generated_images
from benchmarks.watching import measure_command

_COUNTS, _SIDE, _LATENCY = (10_000, 100_000), 64, "0.5ms"


def run(data: Path | None, only: str) -> dict[str, Any]:
    cases = {}
    for count in (count for count in _COUNTS if only in str(count)):
        images = generated_images(count, _SIDE, _SIDE)
        archloom.check(generated_images(300, _SIDE, _SIDE), budget=archloom.Budget(latency=_LATENCY))
        with tempfile.TemporaryDirectory() as scratch:
            cache, out, cli = Path(scratch, "cache"), Path(scratch, "run"), ["-m", "archloom"]
            shutil.copytree(tables_folder(), cache / tables_folder().name)
            read = ["-c", "import sys, archloom.data.dataset as d; d.read_dataset(sys.argv[1])", images]
            commands = {
                "read and decode": read,
                "read, cached": read,
                "search --time 45s": [*cli, "search", images, "--out", out, "--latency", _LATENCY, "--time", "45s"],
                "predict": [*cli, "predict", out, images],
            }
            for name, arguments in commands.items():
                cases[f"{count}: {name}"] = each = measure_command(arguments, cache)
                print(f"{count:>7} images: {name:<18} {each['seconds']:6.1f} s {each['peak_mb']:6.0f} MB", flush=True)
    return {"cases": cases}
