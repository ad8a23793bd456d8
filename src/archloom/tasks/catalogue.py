"""The list of tasks."""

from pathlib import Path

from archloom.tasks.classification.task import Classification
from archloom.tasks.contract import Task
from archloom.tasks.language.task import LanguageModelling

TASKS: list[type[Task]] = [LanguageModelling, Classification]  # the last takes whatever the others leave


def task_for(space: str | None = None, architecture: str | Path | None = None) -> type[Task]:
    return next(task for task in TASKS if task.claims(space, architecture))
