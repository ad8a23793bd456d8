"""The default search against a fine-tuned stock model, at equal latency and equal time.

--data is one data set, or a folder of several. Test images only measure.
"""

import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import archloom
from archloom.backends.cpu.backend import CPU
from archloom.data.batches import FLIPS
from archloom.data.dataset import Dataset, read_dataset
from archloom.methods.assemble.zoo import DEFAULT_ZOO
from archloom.records.result import Result
from archloom.storage import digest
from archloom.training.invariance import harmless_augmentations
from benchmarks import stock
from benchmarks.store import kept, results_folder
from benchmarks.tables import required

_SECONDS = 180
_LIMITS = (0.5, 2.0)
_DRAWS = 4000


def _labelled(dataset: Dataset, data: Path, part: str) -> stock.Labelled:
    labels = {"test": [dataset.summary.classes.index(label) for _, label in dataset.test_files]}
    labels |= {"train": dataset.train.labels.tolist(), "validation": dataset.validation.labels.tolist()}
    return stock.in_memory(data, list(zip(getattr(dataset.split, part), labels[part], strict=True)))


def rival(data: Path, limit_ms: float) -> dict[str, Any]:
    """Its picking is off the clock, and so are loading and export."""
    dataset = read_dataset(data)
    classes = len(dataset.summary.classes)
    judge = stock.Pick(next(iter(DEFAULT_ZOO)), 96).build(classes)
    flips = harmless_augmentations(judge, dataset.train.sample(512, 0), 96, CPU, FLIPS)
    train, validation, test = (_labelled(dataset, data, part) for part in ("train", "validation", "test"))
    engineer = stock.Engineer(train, validation, classes, flips)
    pick, tried = engineer.choose(list(stock.largest_that_fit(DEFAULT_ZOO, classes, limit_ms)))
    network, epochs = engineer.fine_tune(pick, seconds=_SECONDS)
    answers = engineer.logits(network, pick, test).argmax(1).tolist()
    return {
        "description": f"{pick.name} at {pick.size} px, rate {pick.rate}",
        "latency_ms": stock.latency_ms(stock.Pick(pick.name, pick.size), classes),
        "epochs": epochs,
        "flips": flips,
        "tried": tried,
        "right": [answer == label for answer, (_, label) in zip(answers, test, strict=True)],
    }


def ours(data: Path, limit_ms: float, seconds: int, out: Path) -> dict[str, Any]:
    arguments = ["search", data, "--out", out, "--latency", f"{limit_ms}ms", "--time", f"{seconds}s"]
    subprocess.run([sys.executable, "-m", "archloom", *arguments], check=True, stdout=subprocess.DEVNULL)
    result = Result.read(out / "result.json")
    paths, truths = zip(*read_dataset(data).test_files, strict=True)
    answers = archloom.predict(out, list(paths))
    return {
        **result.model_dump(include={"description", "latency_ms", "seconds"}),
        "epochs": result.training.epochs,
        "right": [answer.label == truth for answer, truth in zip(answers, truths, strict=True)],
    }


def resampled_errors(*answers: Sequence[bool]) -> np.ndarray:
    """Each one's error rate in many draws of the test images. The draws are the same in every call for a data set."""
    count = len(answers[0])
    drawn = np.random.default_rng(count).multinomial(count, np.full(count, 1 / count), _DRAWS)
    return (np.logical_not(answers) @ drawn.T).clip(0.5) / count  # half an error keeps a ratio finite


def compare(our: dict[str, Any], their: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
    errors = [max(0.5, side["right"].count(False)) for side in (our, their)]
    drawn = resampled_errors(our["right"], their["right"])
    sides = {
        name: {**{key: value for key, value in side.items() if key != "right"}, "accuracy": np.mean(side["right"])}
        for name, side in (("ours", our), ("rival", their))
    }
    gain = np.quantile(drawn[1] - drawn[0], [0.025, 0.975]).tolist()
    return {**sides, "error_ratio": errors[0] / errors[1], "gain_interval": gain}, drawn[0] / drawn[1]


def _print(name: str, row: dict[str, Any]) -> None:
    low, high = (100 * each for each in row["gain_interval"])
    print(f"{name}: {row['error_ratio']:.2f} of the rival's errors; gain {low:+.1f} to {high:+.1f} points")
    for side in ("ours", "rival"):
        each = row[side]
        print(f"  {side:<6}{each['accuracy']:.2%} {each['latency_ms']:.2f} ms  {each['description']}", flush=True)


def _version() -> str:
    """Our own results are kept only for as long as the code stays the same."""
    return digest(b"".join(map(Path.read_bytes, sorted(Path(archloom.__file__).parent.rglob("*.py")))))[:8]


def data_sets(path: Path) -> list[Path]:
    """A folder is one of several sets if it holds folders that hold folders, and they are not parts."""
    inner = sorted(each for each in path.iterdir() if each.is_dir())
    nested = all(any(below.is_dir() for below in each.iterdir()) for each in inner)
    return inner if nested and "train" not in {each.name.lower() for each in inner} else [path]


def our_run(data: Path, limit_ms: float, seconds: int = _SECONDS) -> dict[str, Any]:
    folder, name = results_folder("headline", data), f"ours-{_version()}-{limit_ms}ms-{seconds}s"
    return kept(folder, name, partial(ours, data, limit_ms, seconds, folder / name))


def _rival_run(data: Path, limit_ms: float) -> dict[str, Any]:
    return kept(results_folder("headline", data), f"rival-{limit_ms}ms", partial(rival, data, limit_ms))


def run(data: Path | None, only: str) -> dict[str, Any]:
    sets = data_sets(required(data))
    cases = [(images, limit) for images in sets for limit in _LIMITS if only in f"{images.name} at {limit} ms"]
    rows, ratios = {}, []
    for images, limit in cases:
        row, drawn = compare(our_run(images, limit), _rival_run(images, limit))
        rows[f"{images.name} at {limit} ms"] = row
        ratios.append(drawn)
        _print(f"{images.name} at {limit} ms", row)
    mean = float(np.exp(np.mean([np.log(row["error_ratio"]) for row in rows.values()])))
    low, high = np.quantile(np.exp(np.log(ratios).mean(0)), [0.025, 0.975])
    print(f"Geometric mean: {1 - mean:.0%} fewer errors ({1 - high:.0%} to {1 - low:.0%})")

    cheaper, most = {}, max(_LIMITS)
    for images in (images for images, limit in cases if limit == most):
        their = _rival_run(images, most)
        for limit in (most / 4, most / 2):
            row = cheaper[f"{images.name} at {limit} ms"] = compare(our_run(images, limit), their)[0]
            _print(f"{images.name} at {limit} ms, against the rival at {most} ms", row)
            if row["error_ratio"] <= 1:
                break
    return {"equal_latency": rows, "error_ratio": mean, "error_ratio_interval": [low, high], "less_latency": cheaper}
