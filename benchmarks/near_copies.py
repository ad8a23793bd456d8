"""What finding near-copies adds to reading. With --data: what it merges there, and how many altered copies it finds."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from archloom.data.fingerprints import fingerprints, stacked, thumbnail
from archloom.data.near_copies import connected, find_near_copies
from archloom.inference.files import find_images
from benchmarks.images import generated_images
from benchmarks.store import results_folder

_CASES = ((10_000, 64, 64), (100_000, 64, 64), (10_000, 320, 240))
_ROUNDS, _ALTERED, _SHOWN, _TILE = 3, 300, 60, 80

# As sitecustomize, this reaches the decoding processes too.
_LEAVING_OUT = """
import os, numpy
from archloom.data import inspection, shards
if os.environ["GROUP"] == "image":
    inspection.thumbnail = lambda image: bytes(1024)
    shards.fingerprints = lambda thumbnails: numpy.zeros(len(thumbnails), shards.FINGERPRINT)
"""
_READING = """
import os, sys, time
from archloom.data.dataset import Layout, read_dataset
started = time.perf_counter()
read_dataset(sys.argv[1], layout=Layout(group=os.environ["GROUP"] or None))
print(time.perf_counter() - started)
"""


def _view(image: Image.Image, shift: float = 0) -> Image.Image:
    left, top = round(shift * image.width), round(0.7 * shift * image.height)
    return image.crop((left, top, left + round(0.92 * image.width), top + round(0.92 * image.height)))


_ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "re-saved": _view,
    "resized": lambda image: _view(image).resize((image.width * 2 // 3, image.height * 2 // 3)),
    "darker": lambda image: ImageEnhance.Brightness(_view(image)).enhance(0.75),
    "brighter": lambda image: ImageEnhance.Brightness(_view(image)).enhance(1.25),
    "mirrored": lambda image: ImageOps.mirror(_view(image)),
    "shifted 3%": lambda image: _view(image, 0.03),
    "shifted 7%": lambda image: _view(image, 0.07),
}


def _reading_seconds(images: Path, group: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sitecustomize.py").write_text(_LEAVING_OUT)
        environment = {**os.environ, "ARCHLOOM_CACHE": scratch, "PYTHONPATH": scratch, "GROUP": group}
        return float(subprocess.check_output([sys.executable, "-c", _READING, images], env=environment))


def _cost(images: Path) -> dict[str, float]:
    rounds = [(_reading_seconds(images, "image"), _reading_seconds(images, "")) for _ in range(_ROUNDS)]
    without, with_them = map(statistics.median, zip(*rounds, strict=True))
    return {"seconds without": without, "seconds with": with_them, "added": with_them / without - 1}


def _pairs(thumbnails: list[bytes], labels: np.ndarray) -> np.ndarray:
    grey = stacked(thumbnails)
    return find_near_copies(fingerprints(grey), labels, grey.__getitem__)


def _resaved(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return Image.open(file)


def _quality(data: Path) -> dict[str, float]:
    """The altered copies are hidden among all the other images."""
    paths, rng = find_images(data), np.random.default_rng(1)
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    thumbnails = [thumbnail(Image.open(path)) for path in paths]
    pairs = _pairs(thumbnails, labels)
    sheet = Image.new("RGB", (10 * (2 * _TILE + 6), _SHOWN // 10 * (_TILE + 4)), "white")
    for at, pair in enumerate(rng.permutation(pairs)[:_SHOWN]):
        for side, row in enumerate(pair):
            corner = (at % 10 * (2 * _TILE + 6) + side * _TILE, at // 10 * (_TILE + 4))
            sheet.paste(Image.open(paths[row]).resize((_TILE, _TILE)), corner)
    sheet.save(results_folder("near_copies", data) / "pairs.png")
    found = {"images": len(paths), "pairs": len(pairs), "merged": len(np.unique(pairs)) / len(paths)}

    chosen = rng.choice(len(paths), min(_ALTERED, len(paths)), replace=False)
    originals = [Image.open(paths[row]).convert("RGB") for row in chosen]
    for row, image in zip(chosen, originals, strict=True):
        thumbnails[row] = thumbnail(_view(image))
    for name, alter in _ALTERATIONS.items():
        copies = [thumbnail(_resaved(alter(image))) for image in originals]
        scenes = connected(len(paths) + len(chosen), _pairs(thumbnails + copies, np.r_[labels, labels[chosen]]))
        found[name] = float(np.mean(scenes[chosen] == scenes[len(paths) :]))
    return found


def run(data: Path | None, only: str) -> dict[str, Any]:
    if data:
        cases = {"quality": lambda: _quality(data), "cost": lambda: _cost(data)}
    else:
        cases = {"{} of {}x{}".format(*case): lambda case=case: _cost(generated_images(*case)) for case in _CASES}
    results = {}
    for name in (name for name in cases if only in name):
        results[name] = found = cases[name]()
        print(f"{name}: {', '.join(f'{what} {value:.5g}' for what, value in found.items())}", flush=True)
    return {"cases": results}
