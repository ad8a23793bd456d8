"""A real Ray cluster of two nodes, which talks on loopback and to nothing else."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from typer.testing import CliRunner

import archloom
from archloom import ArchloomError, Budget
from archloom.cli.app import app
from archloom.data.dataset import read_dataset

pytestmark = pytest.mark.slow

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray looks for the interface that leads to a public address
    "RAY_ADDRESS": "",
}
# Even with the dashboard and usage reports off, a head starts a server that asks cloud metadata addresses where it is.
CLUSTER = """
import sys
from unittest.mock import patch
from ray._private.node import Node
from ray.cluster_utils import Cluster

with patch.object(Node, "start_api_server"):
    cluster = Cluster()
    try:
        for head_only in ({"include_dashboard": False, "no_monitor": True}, {}):
            cluster.add_node(num_cpus=1, num_gpus=0, node_ip_address="127.0.0.1", **head_only)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its nodes have a cache of their own, and one thread a job, as the tests then have."""
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patched:
        for name, value in QUIET.items():
            patched.setenv(name, value)
        pytest.importorskip("ray")
        environment = {**os.environ, "ARCHLOOM_CACHE": str(tmp_path_factory.mktemp("elsewhere"))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with psutil.Popen([sys.executable, "-c", CLUSTER], env=environment, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            torch.set_num_threads(1)
            yield address, process
            torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def connected(cluster):
    """A connection of the caller's is used and left open, which keeps the workers warm between tests."""
    import ray

    ray.init(cluster[0], log_to_driver=False)
    yield cluster
    ray.shutdown()


def test_the_command_line_connects_and_a_sweep_gives_the_local_rows(cluster, stripes, tmp_path):
    (tmp_path / "ring.txt").write_text("".join(f"{node} {(node + 1) % 8}\n" for node in range(8)))
    options = {"graphs": tmp_path / "ring.txt", "width": 0.125, "size": 8, "epochs": 2, "seeds": 3}
    flags = [each for name, value in options.items() for each in (f"--{name}", value)]
    arguments = ["graphs", "sweep", stripes, "--out", tmp_path / "there", "--ray", cluster[0], *flags]
    ended = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert "runs 2 jobs at a time" in ended.stderr
    archloom.graphs.sweep(stripes, out=tmp_path / "here", **options)
    assert (tmp_path / "there/results.csv").read_text() == (tmp_path / "here/results.csv").read_text()


def test_both_nodes_work_on_images_that_were_sent_to_them(connected, stripes):
    import ray

    from archloom.workers.cluster import Cluster

    images = read_dataset(stripes).validation

    def job(device):
        time.sleep(0.3)
        in_memory = all(isinstance(shard, np.ndarray) for shard in images.store.shards)
        return ray.get_runtime_context().get_node_id(), in_memory, images.store.read(images.rows)

    with closing(Cluster(connected[0], "auto", images)) as executor:
        nodes, deadline = set(), time.monotonic() + 120  # one worker may be ready well before the other
        while len(nodes) < 2 and time.monotonic() < deadline:
            for node, in_memory, pixels in executor.run([job] * 4):
                assert (in_memory, np.array_equal(pixels, images.store.read(images.rows))) == (True, True)
                nodes.add(node)
    assert len(nodes) == 2


def kill_a_busy_worker(cluster_process):
    for process in cluster_process.children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline()[:1] == ["ray::serve"]:
                process.kill()
                return True
    return False


@pytest.mark.parametrize("method", ["assemble", "mixpath"])
def test_a_search_that_loses_a_worker_ends_as_a_local_one(connected, stripes, quick, tmp_path, monkeypatch, method):
    from archloom.workers.cluster import Cluster

    options, wait, killed = {**quick, "method": method, "budget": Budget(macs="3M"), "epochs": 1}, Cluster._wait, []
    options["mixpath"] = {"evaluations": 12}

    def killing_once(executor, ticket):
        if not any(killed):
            killed.append(kill_a_busy_worker(connected[1]))
        return wait(executor, ticket)

    monkeypatch.setattr(Cluster, "_wait", killing_once)
    there = archloom.search(stripes, out=tmp_path / "there", ray=connected[0], **options)
    here = archloom.search(stripes, out=tmp_path / "here", **options)
    assert any(killed)
    assert (there.search, there.winner, there.request) == (here.search, here.winner, here.request)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("here", "there")), rtol=0, atol=0)


def test_an_address_where_nothing_listens_is_refused_at_once():
    pytest.importorskip("ray")
    from archloom.workers.cluster import _connect

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address, reason in ((f"127.0.0.1:{unused.getsockname()[1]}", "refused"), ("127.0.0.1", "a port")):
            with pytest.raises(ArchloomError, match=reason):
                _connect(address)
