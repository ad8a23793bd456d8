"""The Python interface. Heavy imports wait until a function needs them, and then count against its time."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archloom.cost.budget import Budget
from archloom.errors import ArchloomError
from archloom.runs.clock import Clock
from archloom.runs.folder import RunFolder

if TYPE_CHECKING:
    from archloom.inference.images import ImageSource
    from archloom.inference.predictor import Prediction
    from archloom.model import Evaluation, Model
    from archloom.pipeline.plan import Plan
    from archloom.pipeline.setup import Check
    from archloom.runs.result import Result

PathLike = str | os.PathLike[str]


def search(
    data: PathLike,
    *,
    out: PathLike,
    budget: Budget | None = None,
    method: str | None = None,
    size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    search_only: bool | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
) -> "Result":
    """Find, train and export the most accurate network for `data` that fits `budget`, into the folder `out`.

    The same call resumes an unfinished run. What is not given comes from the TOML file `config`, or else has its
    default: method "auto", seed 0, device "auto", a searched size, and ten minutes unless `epochs` is given.
    """
    options = {"method": method, "size": size, "epochs": epochs, "seed": seed, "device": device}
    plan = _plan(data, budget, config, **options, search_only=search_only, assemble=assemble, training=training)
    return _run(data, out, plan)


def train(
    architecture: PathLike,
    data: PathLike,
    *,
    out: PathLike,
    budget: Budget | None = None,
    size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
) -> "Result":
    """Train and export one network: an architecture.json, or a timm model by name. Options are as for `search`."""
    source = RunFolder(Path(architecture))
    if source.architecture.is_file():
        architecture = source.architecture
    elif source.journal.is_file():
        raise ArchloomError(f"The run in {source.path} is not finished. Repeat its command to resume it.")
    options = {"size": size, "epochs": epochs, "seed": seed, "device": device, "assemble": assemble}
    return _run(
        data, out, _plan(data, budget, config, architecture=os.fspath(architecture), **options, training=training)
    )


def check(
    data: PathLike,
    *,
    budget: Budget | None = None,
    method: str | None = None,
    size: int | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
) -> "Check":
    """Read the data and test the budget as a search would, without searching or training."""
    plan = _plan(data, budget, config, method=method, size=size, assemble=assemble)
    from archloom.pipeline import setup

    return setup.check(Path(data), plan)


def demo(out: PathLike = "demo-run", budget: Budget | None = None) -> "Result":
    """Search on 5,000 handwritten digits; by default for 1 ms and two minutes."""
    from archloom.pipeline.demo import demo_images

    return search(demo_images(), out=out, budget=Budget(latency="1ms", time="2m").overridden_by(budget or Budget()))


def load(model: PathLike) -> "Model":
    """Open a run folder or an exported .onnx file."""
    from archloom.model import Model

    return Model(model)


def predict(model: PathLike, images: "ImageSource | list[ImageSource]") -> "list[Prediction]":
    return load(model).predict(images)


def evaluate(model: PathLike, data: PathLike) -> "Evaluation":
    return load(model).evaluate(data)


def _plan(data: PathLike, budget: Budget | None, config: PathLike | None, **options: Any) -> "Plan":
    clock = Clock()
    from archloom.data.folders import existing_folder
    from archloom.pipeline.request import make_request

    request = make_request(budget, None if config is None else Path(config), options)
    existing_folder(Path(data))  # a slip of the hand should not wait for torch
    from archloom.pipeline.plan import Plan

    return Plan(request, clock)


def _run(data: PathLike, out: PathLike, plan: "Plan") -> "Result":
    from archloom.pipeline.run import run

    return run(Path(data), RunFolder(Path(out)), plan)
