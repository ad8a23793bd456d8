"""The runtime context of a command: torch's settings, threads and memory, all of which are restored afterwards."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch

from archloom.backends.cpu.backend import keeping_freed_memory
from archloom.backends.cpu.compilation import paused_while_compiling
from archloom.clock import WAITING, Clock
from archloom.networks.hub import remembering_outages
from archloom.progress import say
from archloom.threads import within_usable_cores

_turn = threading.RLock()


@contextmanager
def working(clock: Clock) -> Iterator[None]:
    """Enters the context. The caller's random numbers and torch settings are not used, and are left as they were."""
    announce_once = cache(partial(say, "Compiling kernels (first use only)"))
    with (
        _taking_turns(clock),
        _torch_defaults(),
        torch.random.fork_rng(devices=[]),
        within_usable_cores(),
        keeping_freed_memory(),
        paused_while_compiling(clock, announce_once),
        remembering_outages(),
    ):
        yield


@contextmanager
def _taking_turns(clock: Clock) -> Iterator[None]:
    """One command at a time in a process, as threads share torch's random numbers and its exporter."""
    if not _turn.acquire(blocking=False):
        say("Waiting for the run in another thread to finish.")
        with clock.paused(WAITING):
            _turn.acquire()
    try:
        yield
    finally:
        _turn.release()


@contextmanager
def _torch_defaults() -> Iterator[None]:
    """Float32 tensors on the CPU, with gradients and without autocast."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
            # A device's context slows every operation, so it is entered only to undo another's.
            nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)
