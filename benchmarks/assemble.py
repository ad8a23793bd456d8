"""Block assembly on one data set, in three studies: whole runs, search strategies, and the quality of the score.

Test images only measure. Each piece is kept in benchmark-results/, so an interrupted benchmark goes on from there.
"""

import statistics
import subprocess
import sys
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kendalltau

from archloom import ArchloomError, Budget
from archloom.arguments import make_request
from archloom.backends.cpu.backend import keeping_freed_memory
from archloom.clock import Duration
from archloom.data.batches import make_batch
from archloom.exports.onnx import export_classifier
from archloom.inference.predictor import Predictor
from archloom.methods.assemble.method import BlockAssembly
from archloom.records.folder import RunFolder
from archloom.records.result import Result
from archloom.run.run import Run
from archloom.searching.routes import Route
from archloom.stages.lineup import set_up
from archloom.tasks.classification.learner import Classifier
from archloom.tasks.classification.task import Classification
from archloom.training.recipes import FINE_TUNING
from archloom.training.trainer import Trainer
from benchmarks import assembly_rivals as rivals
from benchmarks.store import kept, results_folder

_LATENCY, _TIME = "0.5ms", "90s"
_RUNS = {
    "assemble": 'method = "assemble"',
    "truncation": 'method = "assemble"\nassemble.max_blocks = 1',
    "finetune": 'method = "finetune"',
    "stitches-only": 'method = "assemble"\nassemble.finish = "stitches"',
}
_STRATEGIES = (rivals.learned, rivals.survey_then_random, rivals.random_sampling, rivals.greedy_naswot)
_SEARCH_SECONDS, _SEEDS = 15, 2
_RANKED = 20
_FINE_TUNING_IMAGES = 10_000  # shown to each network that is judged by fine-tuning


def whole_run(data: Path, folder: Path, name: str) -> dict[str, Any]:
    settings, out = folder / f"{name}.toml", folder / name
    settings.write_text(_RUNS[name])
    arguments = ["search", data, "--out", out, "--latency", _LATENCY, "--time", _TIME, "--config", settings]
    subprocess.run([sys.executable, "-m", "archloom", *arguments], check=True, stdout=subprocess.DEVNULL)
    result = Result.read(out / "result.json")
    return {
        **result.model_dump(include={"description", "test_accuracy", "latency_ms", "seconds"}),
        "trained_params": result.training.trained_params,
        "search_seconds": result.stage_seconds["search"],
    }


class Bench:
    """The space, images and score of a whole run, open to experiments."""

    def __init__(self, data: Path, folder: Path) -> None:
        run = Run(make_request(Budget(latency=_LATENCY, time=_TIME), None, {"method": "assemble"}), RunFolder(folder))
        self.learner, _ = set_up(Classifier, Classification(data, run).dataset, run)
        self.method: BlockAssembly = self.learner.methods["assemble"]

    def fine_tuned(self, route: Route) -> dict[str, Any]:
        dataset, architecture = self.learner.dataset, self.method.describe(route)
        (score,) = self.method.scorer.scores([route])
        network = self.method.initialise(architecture)
        trainer = Trainer(dataset.train, FINE_TUNING, ("mirror", "shift"), backend=self.learner.context.backend)
        trainer.train(network, route.size, Duration(_FINE_TUNING_IMAGES / len(dataset.train)))
        model = export_classifier(network, dataset.summary.classes, make_batch(dataset.validation[:8], route.size))
        paths, truths = zip(*dataset.test_files, strict=True)
        correct = [answer.label == truth for answer, truth in zip(Predictor(model).predict(paths), truths, strict=True)]
        cost = self.method.space.cost(route)
        return {
            "description": architecture.describe(),
            "accuracy": statistics.mean(correct),
            "score": score,
            "naswot": rivals.naswot(self.method, route),
            "macs": cost.macs,
            "params": cost.params,
        }

    def search(self, strategy: Any, seed: int) -> dict[str, Any]:
        vars(self.method).pop("scorer", None)  # a new one, with no other strategy's stitches
        scores = strategy(self.method, _SEARCH_SECONDS, seed)
        return {"scored": len(scores), **self.fine_tuned(max(scores, key=scores.get))}

    @cached_property
    def random_routes(self) -> list[Route]:
        """Stitched assemblies only: those are what the score has to judge."""
        rng, routes = np.random.default_rng(0), []
        while len(routes) < _RANKED:
            route = rivals.random_route(self.method.space, rng)
            if route and len(route.blocks) > 1 and route not in routes:
                routes.append(route)
        return routes


def _runs(data: Path, folder: Path) -> dict[str, Any]:
    print(f"Whole runs at {_LATENCY} and {_TIME}: test accuracy, trained parameters, search seconds, latency")
    rows = {}
    for name in _RUNS:
        rows[name] = row = kept(folder, f"run-{name}", partial(whole_run, data, folder, name))
        figures = f"{row['test_accuracy']:.2%} {row['trained_params']:>9,} {row['search_seconds']:3.0f} s"
        print(f"  {name:<14} {figures} {row['latency_ms']:.2f} ms  {row['description']}", flush=True)
    return rows


def _strategies(data: Path, folder: Path) -> dict[str, Any]:
    print(f"First choice after {_SEARCH_SECONDS} s, mean of {_SEEDS} seeds: score, test accuracy, number scored")
    bench, rows = Bench(data, folder), {}
    for strategy in _STRATEGIES:
        name = strategy.__name__
        rows[name] = [kept(folder, f"{name}-{seed}", partial(bench.search, strategy, seed)) for seed in range(_SEEDS)]
        score, accuracy, scored = (
            statistics.mean(row[key] for row in rows[name]) for key in ("score", "accuracy", "scored")
        )
        print(f"  {name:<20} {score:.3f} {accuracy:.2%} {scored:4.0f}", flush=True)
    return rows


def _ranking(data: Path, folder: Path) -> dict[str, Any]:
    bench = Bench(data, folder)
    rows = [
        kept(folder, f"ranked-{n}", partial(bench.fine_tuned, route)) for n, route in enumerate(bench.random_routes)
    ]
    accuracies = [row["accuracy"] for row in rows]
    taus = {
        key: kendalltau([row[key] for row in rows], accuracies).statistic
        for key in ("score", "naswot", "macs", "params")
    }
    print(f"Kendall tau against fine-tuned test accuracy, {len(rows)} random assemblies")
    print("  " + ", ".join(f"{key} {tau:.2f}" for key, tau in taus.items()), flush=True)
    return {"kendall_tau": taus, "assemblies": rows}


def run(data: Path | None, only: str) -> dict[str, Any]:
    if data is None:
        raise ArchloomError("This benchmark needs real images. Give --data PATH.")
    folder, studies = results_folder("assemble", data), {"runs": _runs, "strategies": _strategies, "ranking": _ranking}
    with keeping_freed_memory():
        return {name: study(data, folder) for name, study in studies.items() if only in name}
