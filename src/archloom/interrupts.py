"""Stopping cleanly on Ctrl-C and on SIGTERM, which job schedulers and `docker stop` send."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from archloom.progress import say

_terminated, _holding = threading.Event(), threading.Event()


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Use this handler within the block, and then the earlier one. For the main thread only."""
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Within the block SIGTERM acts as Ctrl-C. The process then exits with the status that the signal would give.

    A program that handles or ignores the signal itself keeps its own way.
    """
    if not is_main_thread() or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    try:
        with handling(signal.SIGTERM, _on_sigterm):
            yield
    finally:
        if _terminated.is_set():
            _terminated.clear()
            say("Ended by SIGTERM.")
            raise SystemExit(128 + signal.SIGTERM) from None


@contextmanager
def holding_interrupt() -> Iterator[Callable[[], bool]]:
    """Keep Ctrl-C and SIGTERM until the block ends, so that they cannot tear a step. Yields whether one has come."""
    if not is_main_thread():
        yield lambda: False
        return
    pressed = threading.Event()

    def has_come() -> bool:
        return pressed.is_set() or _terminated.is_set()

    with ExitStack() as undo:
        undo.callback(_holding.clear)
        _holding.set()
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            undo.enter_context(handling(signal.SIGINT, lambda *_: pressed.set()))
        yield has_come
    if has_come():
        raise KeyboardInterrupt


def is_main_thread() -> bool:
    """Whether this thread may set signal handlers."""
    return threading.current_thread() is threading.main_thread()


def _on_sigterm(*_: object) -> None:
    # `timeout` and schedulers signal a process and then its group. The repeat must not cut the saving short.
    if not _terminated.is_set():
        _terminated.set()
        if not _holding.is_set():
            raise KeyboardInterrupt
