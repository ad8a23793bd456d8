"""An unfinished run of 0.4.0. It may have trained on today's test images, so it ends with what it has, untested."""

import shlex
from dataclasses import replace

from torch import Tensor, nn

from archloom.backends.choosing import choose_backend
from archloom.data.dataset import Dataset
from archloom.networks.families import as_architecture, build_network
from archloom.networks.weights import is_whole, read_tensors
from archloom.records.data import Split
from archloom.records.result import FINAL
from archloom.run.run import Run
from archloom.run.trial import Trial
from archloom.stages.images import search_images
from archloom.stages.networks import Networks
from archloom.stages.ranking import by_loss
from archloom.tasks.classification.learner import before_joining, calibrated_export
from archloom.training.evaluation import calibrate_norms


def salvage(run: Run, dataset: Dataset) -> str:
    """Writes the best network so far, and returns how to go on from it."""
    folder = run.folder
    networks = Networks(run, lambda trial: build_network(as_architecture(trial.architecture), run.own_space))
    ranking = by_loss(trial for trial in run.trials if trial.is_finalist)  # 0.4.0 broke no ties
    trained = ranking if is_whole(folder.checkpoint(FINAL)) else list(filter(networks.last_training, ranking))
    if not (trained or folder.onnx.exists()):
        return "It had trained no network yet, or its weights are damaged. Give a new --out."
    split = dataset.split
    if folder.split.exists():  # Ctrl-C wrote the true one, and a model
        split = Split.read(folder.split)
    elif not dataset.has_given_test:
        split = split.replace(test={}, inherited=[*split.inherited, *split.test.values()])
    latest = max((each.stat().st_mtime for each in folder.work.glob("*.safetensors")), default=0)
    if trained and not (folder.onnx.exists() and folder.onnx.stat().st_mtime >= latest):
        split.write(folder.split)  # first, as weights without it would pass for having seen nothing
        _write_model(run, dataset, trained[0], networks.get(trained[0]))
    command = f"archloom train {shlex.quote(str(folder.architecture))} DATA --out NEW"
    reusing = f"--from {shlex.quote(str(folder.path))}"
    cure = (
        f"To train it on: {command} {reusing}"
        if split.test
        else f"To train and test it anew: {command}. If DATA has new images to test on, add {reusing}"
    )
    return f"Its best network so far is {folder.onnx}, untested. {cure}."


def _write_model(run: Run, dataset: Dataset, leader: Trial, network: nn.Module) -> None:
    if is_whole(checkpoint := run.folder.checkpoint(FINAL)):
        _load_checkpoint(network, read_tensors(checkpoint)[0])
    then, now = dataset.former_digests()[run.journal.data_digest], dataset.summary.pixels
    if (then.black, then.white) == (now.black, now.white):  # or today's pixels are not those that it has learned
        calibrate_norms(network, search_images(dataset, run), leader.size, choose_backend(run.request.device))
    dataset = replace(dataset, summary=dataset.summary.replace(pixels=then))
    calibrated_export(leader, network, dataset, before_joining(run, leader)).write(run.folder)


def _load_checkpoint(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """While it trains, a network may lie within one for the teacher's loss and one for an auxiliary head."""
    own = network.state_dict()
    for prefix in ("network/", "network/0.", "network/network.", "network/0.network."):
        if all(prefix + name in tensors for name in own):
            network.load_state_dict({name: tensors[prefix + name] for name in own})
