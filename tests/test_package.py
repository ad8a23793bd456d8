import importlib
import inspect
import zipfile
from pathlib import Path

import pytest

import archloom
from archloom.data.dataset import read_dataset
from archloom.data.demo import demo_images
from archloom.tasks.classification.model import Model
from archloom.tasks.language.model import LanguageModel
from benchmarks.__main__ import NAMES
from tests.making import python

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    built = python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    assert built.returncode == 0, built.stderr
    source = ROOT / "src"
    files = {path.relative_to(source).as_posix() for path in source.rglob("*.*") if "__pycache__" not in path.parts}
    assert files <= set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())


def test_every_benchmark_still_imports():
    assert all(callable(importlib.import_module(f"benchmarks.{name}").run) for name in NAMES)


@pytest.mark.slow
def test_the_demo_has_its_digits():
    summary = read_dataset(demo_images()).summary
    assert (summary.classes, summary.train + summary.validation + summary.test) == (list("0123456789"), 5000)


def test_onnx_runtime_is_told_not_to_report_before_it_is_imported(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = "import os, sys, archloom; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert python("-c", script).stdout == "1 False\n"


def test_the_public_functions_have_signatures():
    owners = (archloom, archloom.graphs, Model, LanguageModel)
    functions = [each for owner in owners for _, each in inspect.getmembers(owner, inspect.isfunction)]
    assert {"data", "out", "budget"} <= {name for each in functions for name in inspect.signature(each).parameters}
