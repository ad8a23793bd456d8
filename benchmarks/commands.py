"""Wall time of each command and Python call, in a new process, on a small and a large input."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import archloom
from archloom.inference.files import find_images
from archloom.targets.timings import tables_folder
from benchmarks.images import generated_images

_BARE_PREDICTION = """
import pathlib, sys, numpy, onnxruntime, PIL.Image
session = onnxruntime.InferenceSession(sys.argv[1])
size, paths = session.get_inputs()[0].shape[-1], sorted(pathlib.Path(sys.argv[2]).rglob("*.jpg"))
for start in range(0, len(paths), 16):
    images = [PIL.Image.open(path).convert("RGB").resize((size, size), 2) for path in paths[start : start + 16]]
    session.run(None, {"images": numpy.stack(images).transpose(0, 3, 1, 2).astype("f") / 255})
"""


def _time(arguments: list[Any], cache: Path) -> dict[str, float]:
    command, environment = [sys.executable, *map(str, arguments)], {**os.environ, "ARCHLOOM_CACHE": str(cache)}
    started = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return {"seconds": time.perf_counter() - started}


def _commands(data: Path, scratch: Path) -> dict[str, list[Any]]:
    cli, model, image = ["-m", "archloom"], scratch / "search", find_images(data)[0]
    limits = ["--latency", "1ms", "--time", "40s"]

    def python(call: str, *arguments: Path) -> list[Any]:
        return ["-c", f"import sys, archloom; _, *paths = sys.argv; archloom.{call}", *arguments]

    return {
        "--help": [*cli, "--help"],
        "check, decoding": [*cli, "check", data],
        "check, cached": [*cli, "check", data],
        "check(), cached": python("check(*paths)", data),
        "search --time 40s": [*cli, "search", data, "--out", model, *limits],
        "search again, finished": [*cli, "search", data, "--out", model, *limits],
        "train --time 30s": [
            *cli,
            "train",
            model / "architecture.json",
            data,
            "--out",
            scratch / "train",
            "--time",
            "30s",
        ],
        "predict, one image": [*cli, "predict", model, image],
        "predict(), one image": python("predict(*paths)", model, image),
        "predict, all images": [*cli, "predict", model, data],
        "predict(), all images": python("predict(*paths)", model, data),
        "Pillow and ONNX Runtime alone, all images": ["-c", _BARE_PREDICTION, model / "model.onnx", data],
        "evaluate": [*cli, "evaluate", model, data],
        "load().module": python("load(*paths).module", model),
    }


def run(data: Path | None, only: str) -> dict[str, Any]:
    inputs = (
        {"given": data}
        if data
        else {"small": generated_images(300, 64, 64), "large": generated_images(10_000, 320, 240)}
    )
    cases: dict[str, dict[str, float]] = {}
    tables = tables_folder()
    for input_name, folder in inputs.items():
        if only not in input_name:
            continue
        for latency in (None, "1ms"):
            archloom.check(folder, budget=archloom.Budget(latency=latency))
        with tempfile.TemporaryDirectory() as scratch:
            # A new cache makes the first check decode. The zoo's tables are a machine's once, so they carry over.
            shutil.copytree(tables, Path(scratch, "cache", tables.name))
            for name, arguments in _commands(folder, Path(scratch)).items():
                cases[f"{input_name}: {name}"] = figures = _time(arguments, Path(scratch, "cache"))
                print(f"{input_name}: {name:<42} {figures['seconds']:6.2f} s", flush=True)
    return {"cases": cases}
