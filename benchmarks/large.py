"""A folder of ImageNet's count of images and classes, under a memory cap. It needs 22 GB of disk, and Linux."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image

from archloom.records.result import Result
from archloom.storage import cache_folder
from archloom.targets.timings import tables_folder
from benchmarks.watching import measure_command

_CLASSES, _PER_CLASS, _SIDE, _TEXTURE = 1000, 1300, 64, 128
_CAP_BYTES = 4 * 10**9


def _write_class(folder: Path, number: int) -> None:
    """Crops of one texture. The class shows in its tint."""
    rng, tint = np.random.default_rng(number), 50 + 17 * np.array(np.unravel_index(number, (10, 10, 10)))
    coarse = (tint + rng.normal(0, 20, (_TEXTURE // 4, _TEXTURE // 4, 3))).clip(0, 255).astype(np.uint8)
    texture, draft = Image.fromarray(coarse).resize((_TEXTURE, _TEXTURE)), folder.with_name(f".{folder.name}")
    draft.mkdir(parents=True, exist_ok=True)
    for place in rng.permutation((_TEXTURE - _SIDE) ** 2)[:_PER_CLASS]:
        left, top = divmod(int(place), _TEXTURE - _SIDE)
        texture.crop((left, top, left + _SIDE, top + _SIDE)).save(f"{draft}/{place}.jpg", "JPEG")
    draft.rename(folder)


def generated_folder() -> Path:
    root = cache_folder("benchmark-images") / "large"
    folders = {root / f"class{number}": number for number in range(_CLASSES)}
    joblib.Parallel(-1)(joblib.delayed(_write_class)(*each) for each in folders.items() if not each[0].exists())
    return root


def run(data: Path | None, only: str) -> dict[str, Any]:
    images, cases = data or generated_folder(), {}
    with tempfile.TemporaryDirectory(dir=cache_folder("scratch")) as scratch:
        cache, cli = Path(scratch, "cache"), ["-m", "archloom"]
        shutil.copytree(tables_folder(), cache / tables_folder().name)

        def search(time: str) -> list[Any]:
            return [*cli, "search", images, "--out", Path(scratch, time), "--latency", "0.5ms", "--time", time]

        steps = {
            "search --time 2m, with nothing cached": (search("2m"), None),
            "check, killed after a minute": ([*cli, "check", images], 60),
            "check, again": ([*cli, "check", images], None),
            "search --time 4m": (search("4m"), None),
        }
        for name, (arguments, killed_after) in steps.items():
            cases[name] = case = measure_command(arguments, cache, _CAP_BYTES, killed_after)
            case["cache_gb"] = sum(each.stat().st_size for each in cache.rglob("*.shard")) / 1e9
            if "--out" in arguments:
                result = Result.read(arguments[arguments.index("--out") + 1] / "result.json")
                case |= {"training_images": result.data.train, "test_accuracy": result.test_accuracy}
            print(f"{name}: {', '.join(f'{what} {value:.6g}' for what, value in case.items())}", flush=True)
    return {"cap_bytes": _CAP_BYTES, "cases": cases}
