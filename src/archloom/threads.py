"""Sharing torch's threads with numba's kernels."""

import functools

import numba
import torch


def task_count() -> int:
    """How many pieces a kernel cuts its work into: one for each of torch's threads."""
    threads = torch.get_num_threads()
    _match_threads(threads)
    return threads


@functools.lru_cache(maxsize=1)
def _match_threads(threads: int) -> None:
    # With OpenMP both libraries use one pool, so neither spins while the other works.
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # starting numba resizes the shared pool
