"""The one way to run independent jobs. This executor runs them in turn, here; the others send them away."""

import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from archloom.data.resident import CPU
from archloom.data.store import PixelStore
from archloom.errors import ArchloomError
from archloom.progress import fall_silent
from archloom.workers.packing import pack, unpack

# Sets up on a device, and yields the function for each job. A worker keeps it, with its caches, from job to job.
type Service[Job, Outcome] = Callable[[torch.device], AbstractContextManager[Callable[[Job], Outcome]]]
type Map[Job, Outcome] = Callable[[Iterable[Job]], Iterator[Outcome]]

ATTEMPTS = 4  # at a job whose worker is lost


def calling(device: torch.device) -> AbstractContextManager[Callable[[Any], Any]]:
    """The service for jobs that bring all that they need."""
    return nullcontext(lambda job: job(device))


class Executor:
    width = 1  # jobs at a time
    is_local = True  # whether jobs may touch the run folder

    def __init__(self, device: torch.device = CPU) -> None:
        self.device = device

    @contextmanager
    def serving[Job, Outcome](self, service: Service[Job, Outcome]) -> Iterator[Map[Job, Outcome]]:
        """Yields a function that maps jobs to outcomes, in order. It draws each job only shortly before it runs."""
        with service(self.device) as work:
            yield partial(map, work)

    def run[Outcome](self, jobs: Iterable[Callable[[torch.device], Outcome]]) -> Iterator[Outcome]:
        with self.serving(calling) as run_all:
            yield from run_all(jobs)

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, ()  # a worker has no workers of its own


@dataclass(frozen=True)
class Assignment:
    """The small part of what a worker needs for a job. The service, the job and the images are sent apart."""

    service: str  # a unique name, by which a worker knows that it has the service set up
    store: tuple[str, tuple[int, int]]
    device: torch.device
    threads: int


class RemoteExecutor(Executor, ABC):
    is_local = False

    def __init__(self, device: torch.device, threads: int, store: PixelStore, *parts: Any) -> None:
        """`device` is the workers'. `parts` stand for the store's places and shards."""
        super().__init__(device)
        self._assign = partial(Assignment, store=(store.key, store.shape), device=device, threads=threads)
        self._parts = parts

    @abstractmethod
    def _share(self, array: np.ndarray) -> Any:
        """A reference to the array, which any number of jobs can pass to `serve`."""

    @abstractmethod
    def _submit(self, *arguments: Any) -> Any:
        """Starts `serve` on some worker, and again should that one be lost. Returns a ticket."""

    @abstractmethod
    def _wait(self, ticket: Any) -> np.ndarray: ...

    @abstractmethod
    def _cancel(self, ticket: Any) -> None: ...

    @contextmanager
    def serving[Job, Outcome](self, service: Service[Job, Outcome]) -> Iterator[Map[Job, Outcome]]:
        torch.cuda.empty_cache()  # a worker may share this process's GPU
        arguments = self._assign(uuid.uuid4().hex), self._share(pack(service))

        def run_all(jobs: Iterable[Job]) -> Iterator[Outcome]:
            pending = deque[Any]()
            try:
                for job in jobs:
                    pending.append(self._submit(*arguments, pack(job), *self._parts))
                    if len(pending) >= 2 * self.width:
                        yield self._opened(pending.popleft())
                while pending:
                    yield self._opened(pending.popleft())
            finally:
                for ticket in pending:
                    self._cancel(ticket)

        with ExitStack() as unfinished:
            yield lambda jobs: unfinished.enter_context(closing(run_all(jobs)))  # type: ignore[type-var]

    def _opened(self, ticket: Any) -> Any:
        outcome, refusal = unpack(self._wait(ticket), CPU)
        if refusal:
            raise refusal
        return outcome


def lost_workers() -> ArchloomError:
    return ArchloomError(
        f"A job lost its worker {ATTEMPTS} times, perhaps for lack of memory. The same command resumes the run."
    )


class _Worker:
    """What a worker process keeps between jobs."""

    store: PixelStore | None = None
    service: str | None = None
    work: Callable[[Any], Any]
    opened = ExitStack()


def serve(assignment: Assignment, service: np.ndarray | Path, job: np.ndarray, places: Any, *shards: Any) -> np.ndarray:
    """Runs one job in a worker. Returns its outcome and any refusal, packed."""
    fall_silent()
    torch.set_num_threads(assignment.threads)
    if _Worker.store is None or (_Worker.store.key, _Worker.store.shape) != assignment.store:
        _Worker.store = PixelStore(*assignment.store, _fetched(places), *shards)
    else:  # another run may have sent other rows of the same images
        _Worker.store.places, _Worker.store.shards = _fetched(places), shards
    try:
        if _Worker.service != assignment.service:
            _Worker.opened.close()
            _Worker.service, opening = None, unpack(_fetched(service), assignment.device)
            _Worker.work, _Worker.service = _Worker.opened.enter_context(opening(assignment.device)), assignment.service
        return pack((_Worker.work(unpack(job, assignment.device)), None))
    except ArchloomError as refusal:
        return pack((None, refusal))


def _fetched(shared: np.ndarray | Path) -> np.ndarray:
    return np.load(shared, mmap_mode="r") if isinstance(shared, Path) else shared
