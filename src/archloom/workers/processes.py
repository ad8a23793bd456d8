"""An executor with one process for each GPU of this machine."""

import os
import queue
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from joblib.externals.loky.backend import get_context

from archloom.data.store import PixelStore
from archloom.storage import cache_folder
from archloom.workers.executor import ATTEMPTS, RemoteExecutor, lost_workers, serve


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.start()

    def start(self) -> None:
        # Unlike the standard library's, loky's processes do not run the user's script again.
        self.pool = ProcessPoolExecutor(1, get_context("loky"))
        self._pid = self.pool.submit(_settle_in, self._environment)  # the imports overlap the driver's own start

    def stop(self) -> None:
        with suppress(BrokenProcessPool, psutil.NoSuchProcess):
            psutil.Process(self._pid.result()).kill()
        self.pool.shutdown(cancel_futures=True)


def _settle_in(environment: Mapping[str, str]) -> int:
    os.environ.update(environment)
    return os.getpid()


class Processes(RemoteExecutor):
    def __init__(self, device: torch.device, environments: Sequence[Mapping[str, str]], store: PixelStore) -> None:
        self.width, self._folder = len(environments), tempfile.TemporaryDirectory(dir=cache_folder("scratch"))
        threads = max(1, torch.get_num_threads() // self.width)
        super().__init__(device, threads, store, self._share(store.places), *store.shards)
        self._processes, self._idle = list(map(_Process, environments)), queue.SimpleQueue[_Process]()
        for process in self._processes:
            self._idle.put(process)
        self._waiting, self._is_closed = ThreadPoolExecutor(self.width), False

    def _share(self, array: np.ndarray) -> Path:
        np.save(path := Path(self._folder.name, f"{uuid.uuid4().hex}.npy"), array)
        return path

    def _submit(self, *arguments: Any) -> Future[np.ndarray]:
        return self._waiting.submit(self._on_an_idle_process, arguments)

    def _wait(self, ticket: Future[np.ndarray]) -> np.ndarray:
        return ticket.result()

    def _cancel(self, ticket: Future[np.ndarray]) -> None:
        ticket.cancel()

    def _on_an_idle_process(self, arguments: tuple[Any, ...]) -> np.ndarray:
        process = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                try:
                    return process.pool.submit(serve, *arguments).result()
                except BrokenProcessPool:
                    if self._is_closed:
                        raise
                    process.start()
            raise lost_workers()
        finally:
            self._idle.put(process)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._waiting.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.stop()
        self._folder.cleanup()
