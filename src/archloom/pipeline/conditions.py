"""The conditions under which a command works, all of which end with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numba.core.event
import torch

from archloom.runs.clock import Clock
from archloom.threads import within_usable_cores
from archloom.training.device import keeping_freed_memory


class _PauseWhileCompiling(numba.core.event.Listener):
    def __init__(self, clock: Clock) -> None:
        self._clock, self._pauses = clock, list[ExitStack]()  # one function's compilation can start another's

    def on_start(self, event: object) -> None:
        self._pauses.append(ExitStack())
        self._pauses[-1].enter_context(self._clock.paused())

    def on_end(self, event: object) -> None:
        self._pauses.pop().close()


@contextmanager
def working(clock: Clock) -> Iterator[None]:
    """The caller's random numbers and gradient mode are theirs: neither is used, and both are left as they were."""
    off_the_clock = numba.core.event.install_listener("numba:compile", _PauseWhileCompiling(clock))
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        keeping_freed_memory(),
        off_the_clock,
        within_usable_cores(),
    ):
        yield
