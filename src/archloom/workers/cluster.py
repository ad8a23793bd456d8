"""An executor on a Ray cluster. Ray places the jobs, copies the images once to each node, and repeats lost jobs."""

import logging
import signal
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import ray
import torch

from archloom.backends.choosing import choose_device
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError, first_line
from archloom.interrupts import handling, is_main_thread
from archloom.workers.executor import (
    ATTEMPTS,
    Executor,
    Map,
    RemoteExecutor,
    Service,
    calling,
    lost_workers,
    serve,
)

_PIECE_BYTES = 64 << 20
_PATIENCE_SECONDS = 5


class Cluster(RemoteExecutor):
    def __init__(self, address: str, device: str, images: ImageSet) -> None:
        """Joins the cluster and sends it `images`. `device` is the value of --device."""
        self._has_connected = not ray.is_initialized()
        if self._has_connected:
            _connect(address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        on_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
        if not nodes:
            self.close()
            raise ArchloomError(f"The Ray cluster at {address} has no node that offers a CPU. Start a worker node.")
        # With as many threads as the driver has, a job rounds as it would here.
        cores = min(int(node["CPU"] // (node["GPU"] if on_gpus else 1)) for node in on_gpus or nodes)
        threads = max(1, min(torch.get_num_threads(), cores))
        self.width = sum(int(node["GPU"] if on_gpus else node["CPU"] // threads) for node in on_gpus or nodes)
        # Ray may hand a process another GPU for its next job, which has no effect once CUDA has started there.
        self._stays_warm, self._own_device = all(node["GPU"] < 2 for node in on_gpus), choose_device(device)
        resources = {"num_cpus": threads, "num_gpus": int(bool(on_gpus))}
        remote = ray.remote(**resources, max_calls=0 if self._stays_warm else 1, max_retries=ATTEMPTS - 1)
        self._serve = remote(serve)
        for _ in range(self.width * self._stays_warm):  # the workers' imports overlap the driver's own start
            remote(lambda: serve.__name__).remote()
        super().__init__(torch.device("cuda" if on_gpus else "cpu"), threads, images.store, *_send(images))

    def serving[Job, Outcome](self, service: Service[Job, Outcome]) -> AbstractContextManager[Map[Job, Outcome]]:  # type: ignore[override]
        """Runs a service's short jobs here if the cluster would start a new process for each."""
        is_worthwhile = self._stays_warm or service is calling
        return super().serving(service) if is_worthwhile else Executor(self._own_device).serving(service)

    def _share(self, array: np.ndarray) -> Any:
        return ray.put(array)

    def _submit(self, *arguments: Any) -> Any:
        return self._serve.remote(*arguments)

    def _cancel(self, ticket: Any) -> None:
        ray.cancel(ticket)

    def _wait(self, ticket: Any) -> np.ndarray:
        try:
            return ray.get(ticket)
        except ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError, ray.exceptions.OutOfMemoryError:
            raise lost_workers() from None
        except ray.exceptions.RayError as error:
            raise ArchloomError(
                f"A Ray job failed: {str(error).strip().splitlines()[-1]}\n"
                "Every node needs the same versions of Python, archloom and its dependencies."
            ) from error

    def close(self) -> None:
        if self._has_connected:
            ray.shutdown()
            self._has_connected = False


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself would try for minutes
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it needs a host and a port, as in head:6379")
            socket.create_connection((place.hostname, place.port), _PATIENCE_SECONDS).close()
        # Ray installs a handler of its own, which would exit without saving.
        with handling(signal.SIGTERM, signal.getsignal(signal.SIGTERM)) if is_main_thread() else nullcontext():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise ArchloomError(f"Cannot join a Ray cluster at {address}: {reason}. Check it with `ray status`.") from None


def _send(images: ImageSet) -> list[Any]:
    """The places and shards of a store that holds these rows alone."""
    store, rows = images.store, np.unique(images.rows)
    length, places = max(1, _PIECE_BYTES // store.image_bytes), np.full((len(store), 2), np.iinfo(np.int32).max)
    places[rows] = np.transpose(np.divmod(np.arange(len(rows)), length))
    pieces = (store.read(rows[first : first + length]) for first in range(0, len(rows), length))
    return [ray.put(places), *map(ray.put, pieces)]
