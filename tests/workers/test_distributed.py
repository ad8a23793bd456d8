"""Two gloo ranks under torchrun, on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.making import write_text

pytestmark = pytest.mark.slow

# Rank 0 teaches and races alone, so both are kept short.
POLICY = """
[policy]
teacher.sizes = [32]
race.untimed_finalists = 2
race.images_by_finalists = { 2 = 0 }
"""
# Each rank notes the paths that it runs, its batches, its weights after each training, and what it writes.
SCRIPT = """
import json, os, pathlib, sys
import archloom
from archloom.inference import session
from archloom.nn.choice import Choices
from archloom.stages import lineup
from archloom.storage import digest
from archloom.tasks.classification import learner as classification
from archloom.tasks.language import learner as language
from archloom.training.loop import Loop, _Training
from archloom.training.throughput import Throughput

# As in any other test: a set training speed, brief timings and no report.
time_calls = session.time_calls
session.time_calls = lambda opened, seconds: time_calls(opened, 0)
lineup.measure_throughput = lambda _, backend, __: (backend, Throughput(cost_per_second=1e10))
classification.write_report = language.write_report = lambda *_: None

seen = {"paths": [], "batches": [], "weights": [], "written": []}
select, backpropagate, run, replace = Choices.select, Loop.backpropagate, _Training._take_steps, pathlib.Path.replace
shared = []

def hashed(*tensors):
    return digest(b"".join(each.detach().contiguous().numpy().tobytes() for each in tensors))

def noting_run(training, *arguments):
    shared.append(training.loop.ranks > 1)
    run(training, *arguments)
    if shared.pop():
        seen["weights"].append(hashed(*training.network.parameters()))

Choices.select = lambda self, chosen: (any(shared) and seen["paths"].append(chosen)) or select(self, chosen)
Loop.backpropagate = lambda self, network, inputs, *a, **k: (
    (any(shared) and seen["batches"].append(hashed(inputs))) or backpropagate(self, network, inputs, *a, **k)
)
_Training._take_steps = noting_run
pathlib.Path.replace = lambda draft, target: seen["written"].append(str(target)) or replace(draft, target)

folder, runs, found = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2]), {}
for name, (data, options) in runs.items():
    try:
        budget = archloom.Budget(**options.pop("budget"))
        config = folder / "settings.toml"
        result = archloom.search(data, out=folder / "runs" / name, budget=budget, config=config, **options)
        found[name] = {**seen, "result": result.model_dump(mode="json")}
    except archloom.ArchloomError as error:
        found[name] = {"refusal": str(error)}
    seen = {key: [] for key in seen}
(folder / f"{os.environ['RANK']}.json").write_text(json.dumps(found))
"""


@pytest.fixture(scope="module")
def ranks(stripes, quick, zoo, tmp_path_factory):
    folder, limit = tmp_path_factory.mktemp("ranks"), {"budget": {"macs": "3M"}, "size": 32, "epochs": 2}
    cells = {"search_size": 16, "search_epochs": 2, "search_width": 4, "search_depth": 1, "width": 4, "depth": 1}
    text = write_text(folder / "a.txt", lines=600)
    runs = {
        "refused": (stripes, {**quick, "budget": {"params": 10}}),
        "assemble": (stripes, {**quick, "epochs": 12, "budget": {"time": "1h"}, "training": {"teacher": zoo[1]}}),
        "gdas": (stripes, {**limit, "method": "gdas", "gdas": cells}),
        "mixpath": (stripes, {**limit, "method": "mixpath", "mixpath": {"evaluations": 2, "search_epochs": 2}}),
        "text": (text, {"budget": {}, "space": "recurrent", "epochs": 1, "gdas": {"width": 8}}),
    }  # fmt: skip
    (folder / "settings.toml").write_text(POLICY)
    (folder / "script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = [sys.executable, *launch, folder / "script.py", folder, json.dumps(runs, default=str)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["OMP_NUM_THREADS"] = "1"  # the ranks share the machine's cores
    ended = subprocess.run(arguments, capture_output=True, text=True, env=environment, timeout=900, check=False)
    assert ended.returncode == 0, ended.stderr
    return folder, *(json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))


@pytest.mark.parametrize("name", ["assemble", "gdas", "mixpath", "text"])
def test_ranks_see_other_batches_but_end_with_the_same_weights_and_one_alone_writes(ranks, name):
    folder, first, second = ranks[0], ranks[1][name], ranks[2][name]
    assert (first["paths"], first["weights"], first["result"]) == (second["paths"], second["weights"], second["result"])
    assert (len(first["weights"]), len(first["paths"]) > 1) == ((1, False) if name == "assemble" else (2, True))
    assert len(first["batches"]) == len(second["batches"]) > 0
    assert set(first["batches"]).isdisjoint(second["batches"])
    assert [any(str(folder / "runs") in path for path in each["written"]) for each in (first, second)] == [True, False]
    assert first["result"]["training"]["ranks"] == 2


def test_the_shared_training_learns_and_counts_the_epochs_of_all(ranks):
    result = ranks[1]["assemble"]["result"]
    assert (result["test_accuracy"] > 0.85, int(result["training"]["epochs"])) == (True, 12)


def test_a_refusal_reaches_every_rank(ranks):
    assert "Raise the limit" in ranks[1]["refused"]["refusal"] == ranks[2]["refused"]["refusal"]
