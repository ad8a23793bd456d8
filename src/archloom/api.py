"""The Python interface. Heavy imports wait until a function needs them, and then count against its time."""

from __future__ import annotations  # or `inspect.signature` would need the names that are not imported yet

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from archloom.clock import Clock
from archloom.errors import ArchloomError
from archloom.progress import breaking_silence
from archloom.records.folder import RunFolder
from archloom.targets.budget import Budget

if TYPE_CHECKING:
    from archloom.data.sources import Data
    from archloom.inference.pictures import ImageSource
    from archloom.inference.predictor import Prediction
    from archloom.networks.custom import UserSpace
    from archloom.records.result import Export, Result
    from archloom.records.stored import Timing
    from archloom.run.request import Request
    from archloom.tasks.classification.evaluation import Evaluation
    from archloom.tasks.classification.model import Model
    from archloom.tasks.classification.task import Check
    from archloom.tasks.language.model import LanguageModel
    from archloom.tasks.language.result import TextCheck, TextEvaluation, TextResult

PathLike = str | os.PathLike[str]


def search(
    data: Data,
    *,
    out: PathLike,
    budget: Budget | None = None,
    method: str | None = None,
    space: str | UserSpace | None = None,
    size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    ray: str | None = None,
    from_: PathLike | None = None,
    search_only: bool | None = None,
    labels: str | None = None,
    group: str | None = None,
    split: str | None = None,
    ignore: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
    gdas: Mapping[str, Any] | None = None,
    mixpath: Mapping[str, Any] | None = None,
    relational: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
) -> Result | TextResult:
    """Find, train and export the most accurate network for `data` that fits `budget`, into the folder `out`.

    `data` is a path, a name such as "cifar10", a DataFrame, `(images, labels)`, a Dataset, or a dictionary of those by
    part. `labels`, `group`, `split` and `ignore` settle what its layout leaves in doubt.
    The same call resumes an unfinished run. What is not given comes from the TOML file `config`, or else has its
    default: method "auto", seed 0, device "auto", a searched size, and ten minutes unless `epochs` is given.
    `space` names a built-in search space, or is your own: a module that holds `archloom.nn.Choice`s, or a function
    from the number of classes to one. `from_` is a run whose MixPath supernet is searched again. `ray` is the address
    of a Ray cluster. With `space="recurrent"`, `data` is a text file or a folder of them.
    """
    return _run(**locals())


def train(
    architecture: PathLike,
    data: Data,
    *,
    out: PathLike,
    budget: Budget | None = None,
    space: UserSpace | None = None,
    size: int | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    from_: PathLike | None = None,
    labels: str | None = None,
    group: str | None = None,
    split: str | None = None,
    ignore: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
    gdas: Mapping[str, Any] | None = None,
    training: Mapping[str, Any] | None = None,
) -> Result | TextResult:
    """Train and export one network. Options are as for `search`.

    `architecture` is an architecture.json or its run folder, a timm model's name, a published name such as "gdas-v1",
    a DARTS genotype or a NAS-Bench-201 cell; for text, "gdas-rnn", "lstm" or a recurrent cell. `from_` is a run of that
    architecture whose weights it starts from.
    """
    return _run(**locals() | {"architecture": _architecture_named(architecture, out)})


def check(
    data: Data,
    *,
    budget: Budget | None = None,
    method: str | None = None,
    space: str | UserSpace | None = None,
    size: int | None = None,
    labels: str | None = None,
    group: str | None = None,
    split: str | None = None,
    ignore: str | Sequence[str] | None = None,
    config: PathLike | None = None,
    assemble: Mapping[str, Any] | None = None,
    gdas: Mapping[str, Any] | None = None,
    mixpath: Mapping[str, Any] | None = None,
    relational: Mapping[str, Any] | None = None,
) -> Check | TextCheck:
    """Read the data and test the budget as a search would, without searching or training."""
    options = {name: value for name, value in locals().items() if name != "data"}
    clock = Clock()
    request, own_space = _request(**options)
    from archloom.run.run import Run
    from archloom.tasks.catalogue import task_for

    with tempfile.TemporaryDirectory() as nowhere, breaking_silence():
        run = Run(request, RunFolder(Path(nowhere)), clock, own_space)
        return cast("Check | TextCheck", task_for(request.space).check(data, run))


def demo(out: PathLike = "demo-run", budget: Budget | None = None) -> Result | TextResult:
    """Search on 5,000 handwritten digits; by default for 1 ms and two minutes."""
    from archloom.data.demo import demo_images

    return search(demo_images(), out=out, budget=Budget(latency="1ms", time="2m").overridden_by(budget or Budget()))


def load(model: PathLike, space: UserSpace | None = None) -> Model | LanguageModel:
    """Open a run folder or an exported .onnx file. The `module` of a run on your own space needs that `space`."""
    from archloom.inference.predictor import NoClassifierError
    from archloom.tasks.classification.model import Model

    try:
        return Model(model, space)
    except NoClassifierError:
        from archloom.tasks.language.model import LanguageModel

        return LanguageModel(model)


def predict(model: PathLike, images: ImageSource | list[ImageSource]) -> list[Prediction]:
    return load(model).predict(images)  # type: ignore[arg-type]


def evaluate(model: PathLike, data: Data, **layout: Any) -> Evaluation | TextEvaluation:
    """`labels`, `group`, `split` and `ignore` are as for `search`."""
    from archloom.tasks.classification.model import Model

    return opened.evaluate(data, **layout) if isinstance(opened := load(model), Model) else opened.evaluate(data)


def measure(model: PathLike) -> Timing:
    return load(model).measure()


def export(
    run: PathLike,
    *,
    format: str = "onnx",
    int8: bool = False,
    candidate: int | None = None,
    out: PathLike | None = None,
    data: Data | None = None,
    space: UserSpace | None = None,
) -> Export:
    """Write the winner or another trained `candidate` as "onnx" or "pt2", into the run folder or to `out`.

    `int8` quantises an ONNX file and measures it. It needs the run's `data` only if that has moved or was in memory.
    """
    if format not in ("onnx", "pt2") or (int8 and format != "onnx"):
        raise ArchloomError("The formats are onnx and pt2, and int8 is for onnx.")
    from archloom.tasks.catalogue import task_for
    from archloom.tasks.contract import ExportRequest

    folder = RunFolder(Path(run))
    task = task_for(architecture=folder.architecture)
    if (result := folder.read_result(task.result_type)).request.get("search_only"):
        raise ArchloomError("This run was searched, not trained. Train it first: archloom train RUN DATA --out NEW")
    request = ExportRequest(format, int8, candidate, None if out is None else Path(out), data, space)
    return task.export(folder, result, request)


def report(run: PathLike) -> Path:
    """Draw a finished run's report.html again."""
    from archloom.tasks.catalogue import task_for

    folder = RunFolder(Path(run))
    task = task_for(architecture=folder.architecture)
    return task.report(folder, folder.read_result(task.result_type))


def _architecture_named(architecture: PathLike, out: PathLike) -> str:
    """The architecture.json of the run folder that is named, or else the name as it is."""
    from archloom.tasks.language.naming import PUBLISHED

    source = RunFolder(Path(architecture))
    # A name may also be that of --out, or of an earlier run.
    if source.path.is_dir() and source.path.resolve() != Path(out).resolve() and architecture not in PUBLISHED:
        source.refuse_if_unfinished()
        architecture = source.architecture if source.architecture.is_file() else architecture
    return os.fspath(architecture)


def _request(
    budget: Budget | None, config: PathLike | None, space: str | UserSpace | None, **options: Any
) -> tuple[Request, UserSpace | None]:
    """The request, and the user's own space if it is for one."""
    from archloom.arguments import make_request

    if space is None or isinstance(space, str):
        return make_request(budget, config, {**options, "space": space}), None
    from archloom.networks.custom import fingerprint

    return make_request(budget, config, {**options, "own_space": fingerprint(space)}), space


def _run(data: Data, out: PathLike, from_: PathLike | None, **options: Any) -> Result | TextResult:
    """Carries out the request that `_request` makes of the further arguments."""
    clock = Clock()
    request, own_space = _request(**options, from_=None if from_ is None else os.fspath(from_))
    from archloom.run.driver import as_a_command, carry_out, is_under_torchrun
    from archloom.run.run import Run
    from archloom.tasks.catalogue import task_for

    def lead() -> Result | TextResult:
        run = Run.open(request, RunFolder(Path(out)), clock, own_space)
        return carry_out(run, partial(task_for(request.space, request.architecture), data))

    with as_a_command():
        if not is_under_torchrun():
            return lead()
        from archloom.backends.choosing import choose_device
        from archloom.workers import distributed

        return distributed.run(choose_device(request.device), lead, prepare=lambda read_again: read_again(data))
