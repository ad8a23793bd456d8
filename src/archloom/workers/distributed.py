"""One training on all of torchrun's ranks.

Rank 0 runs the command: it alone decides, times and writes. The others wait for it to send them a training, and take
their steps with it under DistributedDataParallel.
"""

import atexit
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from archloom.errors import ArchloomError, TrainingError, first_line
from archloom.interrupts import handling
from archloom.progress import fall_silent
from archloom.workers.packing import pack, unpack

_PATIENCE = timedelta(days=365)  # a follower waits while rank 0 decodes or searches alone


@dataclass
class _Group:
    device: torch.device
    messages: Any  # a group on the hosts, so that agreeing on something does not wait for a GPU
    parallel: DistributedDataParallel | None = None
    is_in_step: bool = True  # whether the other ranks are waiting for a message


_group: _Group | None = None


def size() -> int:
    return 1 if _group is None else dist.get_world_size()


def rank() -> int:
    return 0 if _group is None else dist.get_rank()


def run[Outcome](device: torch.device, lead: Callable[[], Outcome], prepare: Callable[[Any], object]) -> Outcome:
    """Runs `lead` on rank 0, and returns its outcome on every rank. The others call `prepare` when rank 0 asks."""
    global _group
    _group = group = _Group(device, _join(device))
    try:
        if rank():
            # Rank 0 stops everyone between two steps.
            with handling(signal.SIGINT, signal.SIG_IGN), handling(signal.SIGTERM, signal.SIG_IGN):
                return _follow(group, prepare)
        try:
            outcome = lead()
        except (ArchloomError, KeyboardInterrupt) as error:
            if group.is_in_step:
                _send("raise", error)
            raise
        _send("return", outcome)
        return outcome
    finally:
        _group = None


@cache
def _join(device: torch.device) -> Any:
    if device.type == "cuda":
        if (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
            raise ArchloomError("There are more ranks than GPUs on this machine. Lower --nproc-per-node.")
        torch.cuda.set_device(local)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return dist.new_group(backend="gloo", timeout=_PATIENCE)


def _send(kind: str, content: object) -> None:
    if _group is not None:
        dist.broadcast_object_list([kind, pack(content)], 0, _group.messages)


def _follow(group: _Group, prepare: Callable[[Any], object]) -> Any:
    fall_silent()
    prepared = []
    try:
        while (order := _receive(group))[0] in ("prepare", "train"):
            if order[0] == "prepare":
                prepared.append(prepare(order[1]))
            else:
                with suppress(TrainingError):  # rank 0 has met it too, and decides what comes next
                    order[1]()
    except ArchloomError as error:  # this rank's own, which rank 0 cannot tell of
        print(f"archloom, on rank {rank()}: {error}", file=sys.stderr)
        raise
    if order[0] == "raise":
        raise order[1]
    return order[1]


def _receive(group: _Group) -> tuple[str, Any]:
    dist.broadcast_object_list(message := list[Any]([None, None]), 0, group.messages)
    return message[0], unpack(message[1], group.device)


def prepare(content: object) -> None:
    """Has the other ranks call, on `content`, the `prepare` that they gave to `run`."""
    _send("prepare", content)


class _Computing(nn.Module):
    """A network whose `forward` is any computation, as DistributedDataParallel must see all of a loss being made."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, compute: Callable[[], Any]) -> Any:
        return compute()


def enlist(training: Callable[[], object]) -> None:
    """Has the other ranks run a copy of `training`. It must enter `sharing_gradients`, as the caller will."""
    _send("train", training)


@contextmanager
def sharing_gradients(network: nn.Module) -> Iterator[None]:
    assert _group is not None
    _group.is_in_step = False
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(find_unused_parameters|Grad strides)")
        # Paths that were not sampled get no gradient. Norm statistics are recomputed after the training.
        _group.parallel = DistributedDataParallel(
            _Computing(network), forward_sync_buffers=False, init_sync=False, find_unused_parameters=True
        )
        try:
            yield
        except TrainingError, KeyboardInterrupt:  # the ranks agree on these
            _group.is_in_step = True
            raise
        except (MemoryError, RuntimeError) as error:  # one rank alone, which the others cannot wait for
            raise ArchloomError(
                f"A rank failed: {first_line(error)}.\nThe same command resumes the run. "
                "If memory ran out, resume without torchrun, which can fall back on smaller batches."
            ) from error
        finally:
            _group.parallel = None
    _group.is_in_step = True


def through[Outcome](compute: Callable[[], Outcome]) -> Outcome:
    """Calls `compute`. While the ranks share a training, the gradients of its result are averaged over them."""
    return _group.parallel(compute) if _group and _group.parallel else compute()


def from_the_lead(*values: float) -> list[float]:
    """Rank 0's values, while the ranks share a training."""
    if not (_group and _group.parallel):
        return list(values)
    dist.broadcast(shared := torch.tensor(values, dtype=torch.float64), 0, _group.messages)
    return shared.tolist()


def averaged(values: Tensor) -> Tensor:
    """The mean over the ranks of a tensor on the host, while they share a training."""
    if not (_group and _group.parallel):
        return values
    dist.all_reduce(total := values.clone(), group=_group.messages)
    return total / size()
