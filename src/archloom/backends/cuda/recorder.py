"""Capturing CUDA graphs."""

import gc
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from archloom.backends.cuda.layers import training_forwards
from archloom.backends.cuda.tape import Part, Tape
from archloom.backends.patching import patched

_LANES = 8
_recorders = weakref.WeakSet["Recorder"]()


@cache
def _streams(device: int) -> list[torch.cuda.Stream]:
    """One to record on, and then the lanes. They are kept, because cuBLAS keeps a workspace for each."""
    return [torch.cuda.Stream(device) for _ in range(1 + _LANES)]


class Recorder:
    """The graphs of one training. They share a pool of memory, which is released with the last of them."""

    def __init__(self) -> None:
        # Destroying a graph frees the cuBLAS workspace of its stream, also under other graphs (pytorch#193402).
        # So an earlier training's must be gone first.
        if _recorders:
            gc.collect()
        _recorders.add(self)
        self._stream, *self._lanes = _streams(torch.cuda.current_device())
        self._pool, self._graphs = torch.cuda.graph_pool_handle(), list[torch.cuda.CUDAGraph]()

    def begin(self) -> None:
        self._graphs.append(torch.cuda.CUDAGraph())
        self._graphs[-1].capture_begin(self._pool, capture_error_mode="thread_local")

    def end(self) -> Part | None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            self._graphs[-1].capture_end()
        return None if any("is empty" in str(each.message) for each in caught) else self._graphs[-1]

    @contextmanager
    def recording(self, tape: Tape, network: nn.Module) -> Iterator[None]:
        """A rehearsal raises an error at anything that makes the host wait, which would spoil a capture."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # during a capture, the allocator cannot take back what it holds
        was_collecting, debug_mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
        gc.disable()  # it might destroy an older graph in mid-capture
        try:
            with warnings.catch_warnings(action="ignore"):  # it calls itself a prototype
                torch.cuda.set_sync_debug_mode("error" if tape.is_rehearsal else "default")
            with torch.cuda.stream(self._stream), patched(training_forwards(network)), tape.recording(network):
                yield
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)
            if was_collecting:
                gc.enable()
            torch.cuda.synchronize()

    def side_by_side[Result](self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        """Records independent work on several streams, so that its small kernels share the GPU."""
        if torch.cuda.current_stream() != self._stream:  # already on a lane
            return [function() for function in functions]
        lanes, results = self._lanes[: len(functions)], []
        for lane in lanes:
            lane.wait_stream(self._stream)
        try:
            for at, function in enumerate(functions):
                with torch.cuda.stream(lanes[at % len(lanes)]):
                    results.append(function())
        finally:
            for lane in lanes:
                self._stream.wait_stream(lane)
        return results
