"""An unfinished run of 0.4.0. It may have trained on today's test images, so it ends with what it has, untested."""

import shlex
from typing import NoReturn

from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.networks.weights import is_whole, read_tensors
from archloom.pipeline.delivery import write_untested
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.setup import Setup
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL


def salvage(setup: Setup, ledger: Ledger) -> NoReturn:
    """Writes the best network so far, and raises an error that says how to go on."""
    folder, dataset = ledger.folder, setup.dataset
    cause = f"{folder.path} was begun by archloom 0.4, which split the images differently, so it cannot go on."
    if not ledger.journal.finalists:
        raise ArchloomError(f"{cause} It had not chosen a network yet. Give a new --out.")
    finalists = Finalists(setup, ledger)
    if is_whole(checkpoint := folder.checkpoint(FINAL)):
        _load_checkpoint(finalists.network(finalists.standings()[0]), read_tensors(checkpoint)[0])
    split = dataset.split
    if not dataset.has_given_test:
        split = split.replace(test={}, inherited=[*split.inherited, *split.test.values()])
    write_untested(finalists, None, split, dataset.former_digests()[ledger.journal.data_digest])
    command = f"archloom train {shlex.quote(str(folder.architecture))} DATA --out NEW"
    reusing = f"--from {shlex.quote(str(folder.path))}"
    cure = (
        f"To train it on: {command} {reusing}"
        if dataset.has_given_test
        else f"To train and test it anew: {command}. If DATA has new images to test on, add {reusing}"
    )
    raise ArchloomError(f"{cause} Its best network so far is now {folder.onnx}, untested. {cure}.")


def _load_checkpoint(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """While it trains, a network may lie within one for the teacher's loss and one for an auxiliary head."""
    own = network.state_dict()
    for prefix in ("network/", "network/0.", "network/network.", "network/0.network."):
        if all(prefix + name in tensors for name in own):
            network.load_state_dict({name: tensors[prefix + name] for name in own})
