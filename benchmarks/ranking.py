"""MixPath's claims, with small supernets on CIFAR-10: what shadow norms do, how well they rank, and the search."""

import itertools
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pymoo.indicators.hv import HV
from scipy.stats import kendalltau

from archloom import Budget
from archloom.backends.cpu.backend import CPU
from archloom.clock import Duration
from archloom.data.batches import make_batch
from archloom.data.dataset import Dataset, read_dataset
from archloom.methods.mixpath.diagnosis import norm_ratios, path_features
from archloom.methods.mixpath.method import MixPath
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.methods.mixpath.storage import SupernetRecord
from archloom.networks.paths.blocks import SLOT_OPERATIONS
from archloom.nn.choice import Selection
from archloom.records.folder import RunFolder
from archloom.run.request import Request
from archloom.run.run import Run
from archloom.run.stage import Deadline
from archloom.searching.context import SearchContext
from archloom.searching.evolution import nsga2, random_search
from archloom.searching.sampling import Sampler
from archloom.searching.supernet_scorer import Score, Scorer
from archloom.training.evaluation import validate
from archloom.training.recipes import FROM_SCRATCH
from archloom.training.throughput import Throughput
from archloom.training.trainer import Trainer
from benchmarks.store import kept, results_folder
from benchmarks.tables import read_table, required

_SCALES = {"nb101": (16, 1 / 8, 4), "macro": (32, 1 / 4, 6), "s1": (16, 1 / 6, 2)}  # size, width, epochs
_SEEDS = 2
_MACRO_NETWORKS, _RANDOM_NETWORKS, _EVALUATIONS = 200, 30, 96
_CALIBRATION, _SEARCH_IMAGES, _RANKING_IMAGES = 128, 512, 2048

Figures = dict[str, float]


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    folder: Path
    tables: Path | None

    def trained(self, space: str, norm: str, seed: int) -> MixPath:
        size, width, epochs = _SCALES[space]
        settings = MixPathSettings.model_validate({"norm": norm, "width": width, "search_epochs": epochs})
        run = Run(Request(budget=Budget(), size=size, seed=seed, tables=[settings]), self.run_folder(space, norm, seed))
        method = MixPath(SearchContext(run, self.dataset.train, CPU, Throughput(cost_per_second=1)), space)
        if not run.folder.supernet.exists():
            run.folder.work.mkdir(parents=True, exist_ok=True)
            method.train_supernet(Deadline()).write_with(method.supernet.network, run.folder.supernet)
        return method

    def run_folder(self, space: str, norm: str, seed: int) -> RunFolder:
        return RunFolder(self.folder / f"{space}-{norm}-{seed}")

    def nb101(self, norm: str, seed: int) -> Figures:
        method, rows = self.trained("nb101", norm, seed), read_table(self.tables, "nb101_mixpath.csv.gz")

        def selection(row: dict[str, str]) -> Selection:
            counts = (int(row[column]) for column in ("n_conv1x1", "n_conv3x3", "n_maxpool"))
            operations = [name for name, count in zip(SLOT_OPERATIONS, counts, strict=True) for _ in range(count)]
            return method.supernet.choices.selection({"paths": [f"{at}:{name}" for at, name in enumerate(operations)]})

        truth, selections = [float(row["test_acc"]) for row in rows], [selection(row) for row in rows]
        return {
            **_taus("calibrated", _scores(method, selections, _RANKING_IMAGES), truth),
            **_taus("not calibrated", _scores(method, selections, _RANKING_IMAGES, calibrated=False), truth),
            "tau of parameters": _tau([int(row["params"]) for row in rows], truth),
        }

    def macro(self, seed: int) -> Figures:
        distinct = [row for row in read_table(self.tables, "nas_bench_macro.csv.gz") if row["arch"] == row["canonical"]]
        chosen = np.random.default_rng(0).choice(len(distinct), _MACRO_NETWORKS, replace=False)
        rows = sorted((distinct[index] for index in chosen), key=lambda row: row["arch"])
        selections = [tuple((int(digit),) for digit in row["arch"]) for row in rows]
        truth = [float(row["acc_mean"]) for row in rows]
        return {
            **_taus("calibrated", _scores(self.trained("macro", "count", seed), selections, _RANKING_IMAGES), truth),
            "tau of MACs": _tau([int(row["flops"]) for row in rows], truth),
        }

    def shadows(self, norm: str, seed: int) -> Figures:
        method, rng = self.trained("s1", norm, seed), np.random.default_rng(0)
        supernet = method.supernet
        selections = sorted(Sampler("count", supernet.sets).one(rng) for _ in range(_RANDOM_NETWORKS))
        features = path_features(supernet, selections[0], make_batch(method.held_out[:64], supernet.size))
        one, two = ([size for label, size in features["norms"].items() if ("+" in label) == both] for both in (0, 1))
        losses = SupernetRecord.of(self.run_folder("s1", norm, seed).supernet).losses
        figures = {
            **{f"ratio of {name}": statistics.median(each) for name, each in norm_ratios(supernet).items() if each},
            "feature size, two paths over one": statistics.mean(two) / statistics.mean(one),
            "cosine similarity": features["cosine"],
            "loss at half time": statistics.mean(losses[23:28]),
            "final loss": statistics.mean(losses[-5:]),
        }
        for name, calibrated in (("calibrated", True), ("not calibrated", False)):
            scores = [each.accuracy for each in _scores(method, selections, _SEARCH_IMAGES, calibrated)]
            figures |= {f"accuracy, {name}": statistics.mean(scores), f"its spread, {name}": statistics.stdev(scores)}
        return figures

    def search(self, seed: int) -> Figures:
        """The hypervolume is the share that a front dominates, from chance to certainty and up to the most MACs."""
        method, figures = self.trained("s1", "count", seed), {}
        region, chance = method.region, 1 / self.dataset.train.classes
        most_macs = region.costs.cost(region.selection(region.lengths - 1)).macs
        for strategy in (nsga2, random_search):
            with _scorer(method, _SEARCH_IMAGES).running() as measure:
                found = strategy(region, lambda selections: (measure(each).likelihood for each in selections), seed)
                scores = dict(itertools.islice(found, _EVALUATIONS))
            goals = np.stack([region.goals(*each) for each in scores.items()])
            volume = HV(ref_point=np.array([-chance, most_macs]))(goals) / ((1 - chance) * most_macs)
            figures |= {f"{strategy.__name__} hypervolume": volume, f"{strategy.__name__} best": max(scores.values())}
        return figures

    def start(self, seed: int) -> Figures:
        """Validation accuracy of one sub-network after half the supernet's epochs, as a run's time is shared."""
        method = self.trained("s1", "count", seed)
        architecture = method.deciding(method.supernet.choices.middling())
        trainer = Trainer(self.dataset.train, FROM_SCRATCH, ("mirror", "shift"), seed=seed)
        figures = {}
        for name, network in (("inherited", method.initialise(architecture)), ("scratch", architecture.build())):
            trainer.train(network, architecture.size, Duration(_SCALES["s1"][2] / 2))
            figures[name] = validate(network, self.dataset.validation, architecture.size, CPU).accuracy
        return figures


def _scorer(method: MixPath, images: int, calibrated: bool = True) -> Scorer:
    calibration = method.images.sample(_CALIBRATION, seed=0) if calibrated else None
    return Scorer(method.supernet, calibration, method.held_out.sample(images, seed=0), CPU)


def _scores(method: MixPath, selections: Iterable[Selection], images: int, calibrated: bool = True) -> list[Score]:
    with _scorer(method, images, calibrated).running() as measure:
        return list(map(measure, selections))


def _taus(name: str, scores: list[Score], truth: list[float]) -> Figures:
    return {f"tau of {kind}, {name}": _tau([getattr(each, kind) for each in scores], truth) for kind in Score._fields}


def _tau(scores: list[Any], truth: list[float]) -> float:
    return float(kendalltau(scores, truth).statistic)


def run(data: Path | None, only: str, tables: Path | None) -> dict[str, Any]:
    study = Study(read_dataset(required(data)), results_folder("ranking", required(data)), tables)
    cases: dict[str, Callable[[int], Figures]] = {
        **{f"nb101-{norm}": partial(study.nb101, norm) for norm in ("count", "single", "set")},
        "macro": study.macro,
        **{f"shadows-{norm}": partial(study.shadows, norm) for norm in ("count", "single")},
        "search": study.search,
        "start": study.start,
    }
    results = {}
    for name, measure in cases.items():
        seeds = [seed for seed in range(_SEEDS) if only in f"{name}-{seed}"]
        if runs := [kept(study.folder, f"{name}-{seed}", partial(measure, seed)) for seed in seeds]:
            results[name] = {figure: [each[figure] for each in runs] for figure in runs[0]}
            print(f"{name}, mean ± deviation of {len(runs)} seeds")
            for figure, values in results[name].items():
                print(f"  {figure}: {np.mean(values):.3f} ± {np.std(values, ddof=len(values) > 1):.3f}", flush=True)
    return results
