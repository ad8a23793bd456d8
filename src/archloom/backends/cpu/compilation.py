"""Keeping the first-use compilation of kernels off a clock."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import numba.core.event

from archloom.clock import Clock


class _Pausing(numba.core.event.Listener):
    def __init__(self, clock: Clock, announce: Callable[[], object]) -> None:
        self._clock, self._announce = clock, announce
        self._pauses = list[ExitStack]()  # one function's compilation can start another's

    def on_start(self, event: object) -> None:
        self._announce()
        self._pauses.append(ExitStack())
        self._pauses[-1].enter_context(self._clock.paused("compiling kernels"))

    def on_end(self, event: object) -> None:
        if self._pauses:  # another thread may have begun compiling before this listened
            self._pauses.pop().close()


def paused_while_compiling(clock: Clock, announce: Callable[[], object] = lambda: None) -> AbstractContextManager[None]:
    """Within the block, `announce` is called and the clock stops whenever numba compiles."""
    return numba.core.event.install_listener("numba:compile", _Pausing(clock, announce))
