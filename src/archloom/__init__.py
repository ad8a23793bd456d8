"""Labelled images and a budget in; the most accurate network that fits out, trained and exported."""

import importlib
import os
from types import ModuleType

from archloom.api import check, demo, evaluate, export, load, measure, predict, report, search, train
from archloom.errors import ArchloomError
from archloom.targets.budget import Budget

# ONNX Runtime reads this when it is imported, and would otherwise send usage events to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "ArchloomError",
    "Budget",
    "check",
    "demo",
    "evaluate",
    "export",
    "load",
    "measure",
    "predict",
    "report",
    "search",
    "train",
]


def __getattr__(name: str) -> ModuleType:
    if name not in ("graphs", "nn"):  # they are slow to import, so they wait until they are used
        raise AttributeError(f"module 'archloom' has no attribute {name!r}")
    return importlib.import_module(f"archloom.{name}")
