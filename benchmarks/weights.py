"""A digest of the weights that each kind of run reaches with a seed. A refactoring must leave them all as they were."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

import archloom
from archloom import Budget
from archloom.storage import digest
from benchmarks.images import generated_images
from examples.own_space import space as own_space

_TINY_CELLS = {"width": 4, "depth": 1, "search_width": 4, "search_depth": 1}


def _runs(images: Path, text: Path) -> dict[str, Callable[..., object]]:
    """Each is called with `out`. None has a limit of time or latency, as timing would then decide."""
    search = partial(archloom.search, images, epochs=3, size=32, seed=3)
    train = partial(archloom.train, epochs=2, seed=3)
    graphs = [archloom.graphs.sample(nodes=16, degree=degree, rewire=0.3)[0] for degree in (3, 5, 7, 9, 11)]
    return {
        "default": partial(search, budget=Budget(macs="5M"), size=64, assemble={"passes": 20}),
        "finetune": partial(search, method="finetune", budget=Budget(macs="5M"), training={"teacher": False}),
        "darts": partial(search, space="darts", budget=Budget(macs="2M")),
        "darts-frc": partial(search, space="darts-frc", budget=Budget(macs="2M")),
        "nb201": partial(search, space="nb201", gdas=_TINY_CELLS),
        "mixpath": partial(search, method="mixpath", budget=Budget(macs="1M"), mixpath={"evaluations": 30}),
        "own space, gdas": partial(search, space=own_space, method="gdas"),
        "own space, mixpath": partial(search, space=own_space, method="mixpath"),
        "relational cnn": partial(search, space="cnn", budget=Budget(macs="2M")),
        "relational mlp": partial(search, space="mlp", budget=Budget(params="200k")),
        "train a cell": partial(train, "gdas-v1", images, size=32, gdas=_TINY_CELLS),
        "train a timm model": partial(train, "mobilenetv3_small_100.lamb_in1k", images, size=32),
        "text search": partial(archloom.search, text, space="recurrent", epochs=4, seed=3, gdas={"width": 16}),
        "text lstm": partial(train, "lstm", text, gdas={"width": 16}),
        "sweep": partial(archloom.graphs.sweep, images, graphs=graphs, width=0.125, size=16, epochs=3, seeds=2),
    }


def _digest(run: Path) -> str:
    """Of a run's weights, or of a sweep's table."""
    if (table := run / "results.csv").exists():
        return digest(table.read_bytes())
    tensors = sorted(load_file(run / "model.safetensors").items())
    return digest(b"".join(name.encode() + tensor.tobytes() for name, tensor in tensors))


def run(data: Path | None, only: str) -> dict[str, Any]:
    digests = {}
    with tempfile.TemporaryDirectory() as folder:
        text, words = Path(folder, "text.txt"), np.random.default_rng(0).integers(8, size=(1500, 2))
        text.write_text("".join(f"s{who} v{verb} o{who}\n" for who, verb in words))
        for name, start in _runs(data or generated_images(250, 64, 64), text).items():
            if only in name:
                start(out=Path(folder, name))
                digests[name] = _digest(Path(folder, name))
                print(f"{name}: {digests[name]}", flush=True)
    return {"digests": digests}
