"""An unfinished run of 0.4.0. It may have trained on today's test images, so it ends with what it has, untested."""

import shlex
from typing import NoReturn

from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.networks.weights import is_whole, read_tensors
from archloom.pipeline.delivery import write_untested
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.setup import Setup
from archloom.runs.data import Split
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL
from archloom.training.evaluation import calibrate_norms


def salvage(setup: Setup, ledger: Ledger) -> NoReturn:
    """Writes the best network so far, and raises an error that says how to go on."""
    folder, dataset = ledger.folder, setup.dataset
    cause = f"{folder.path} was begun by archloom 0.4, which split the images differently, so it cannot go on."
    checkpoint = folder.checkpoint(FINAL)
    if not (ledger.journal.trainings or is_whole(checkpoint) or folder.onnx.exists()):
        raise ArchloomError(f"{cause} It had trained no network yet. Give a new --out.")
    split = dataset.split
    if folder.split.exists():  # Ctrl-C wrote the true one, and a model
        split = Split.read(folder.split)
    elif not dataset.has_given_test:
        split = split.replace(test={}, inherited=[*split.inherited, *split.test.values()])
    latest = max((each.stat().st_mtime for each in folder.work.glob("*.safetensors")), default=0)
    if not folder.onnx.exists() or folder.onnx.stat().st_mtime < latest:
        finalists, rule = Finalists(setup, ledger), dataset.former_digests()[ledger.journal.data_digest]
        network = finalists.network(leader := finalists.standings()[0])
        if is_whole(checkpoint):
            _load_checkpoint(network, read_tensors(checkpoint)[0])
        if (rule.black, rule.white) == (dataset.summary.pixels.black, dataset.summary.pixels.white):
            calibrate_norms(network, setup.task.images, leader.size, setup.task.backend)
        write_untested(finalists, finalists.before_joining(leader), split, rule)
    command = f"archloom train {shlex.quote(str(folder.architecture))} DATA --out NEW"
    reusing = f"--from {shlex.quote(str(folder.path))}"
    cure = (
        f"To train it on: {command} {reusing}"
        if split.test
        else f"To train and test it anew: {command}. If DATA has new images to test on, add {reusing}"
    )
    raise ArchloomError(f"{cause} Its best network so far is {folder.onnx}, untested. {cure}.")


def _load_checkpoint(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """While it trains, a network may lie within one for the teacher's loss and one for an auxiliary head."""
    own = network.state_dict()
    for prefix in ("network/", "network/0.", "network/network.", "network/0.network."):
        if all(prefix + name in tensors for name in own):
            network.load_state_dict({name: tensors[prefix + name] for name in own})
