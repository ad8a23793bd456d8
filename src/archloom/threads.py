"""How many threads torch uses, and sharing them with numba's kernels."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import torch

from archloom.cores import usable_cores
from archloom.openmp import load_numba_pool

_matched = threading.local()  # numba keeps a count for each calling thread


@contextmanager
def within_usable_cores() -> Iterator[None]:
    """Lower torch's thread count, which knows of no quota, unless the environment sets it."""
    before = torch.get_num_threads()
    if before <= usable_cores() or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
        yield
        return
    torch.set_num_threads(usable_cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def task_count() -> int:
    """How many pieces a kernel cuts its work into: one for each of torch's threads. numba is set to as many."""
    threads = torch.get_num_threads()
    if getattr(_matched, "threads", None) != threads:
        # With OpenMP both libraries use one pool, so neither spins while the other works.
        load_numba_pool()
        numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)  # starting numba resizes the shared pool
        _matched.threads = threads
    return threads
