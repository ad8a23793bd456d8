"""Which executor a command gets."""

import importlib.util
import os

import torch

from archloom.backends.choosing import choose_device
from archloom.data.images import ImageSet
from archloom.errors import ArchloomError
from archloom.progress import say
from archloom.workers import distributed
from archloom.workers.executor import Executor


def choose_executor(ray: str | None, device_name: str, images: ImageSet) -> Executor:
    """A Ray cluster, a process for each local GPU, or else this process. Jobs may use `images`, and no others."""
    if ray is not None:
        if importlib.util.find_spec("ray") is None:
            raise ArchloomError("--ray needs Ray. Install it with: pip install 'archloom[ray]'")
        from archloom.workers.cluster import Cluster

        cluster = Cluster(ray, device_name, images)
        say(f"The Ray cluster runs {cluster.width} jobs at a time.")
        return cluster
    device = choose_device(device_name)
    if device.type != "cuda" or torch.cuda.device_count() < 2 or distributed.size() > 1:
        return Executor(device)
    from archloom.workers.processes import Processes

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))
    return Processes(device, [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[: torch.cuda.device_count()]], images.store)
