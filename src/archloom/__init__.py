"""Labelled images and a budget in; the most accurate network that fits out, trained and exported."""

from archloom.api import check, demo, evaluate, load, predict, search, train
from archloom.cost.budget import Budget
from archloom.errors import ArchloomError

__all__ = ["ArchloomError", "Budget", "check", "demo", "evaluate", "load", "predict", "search", "train"]
