"""Choosing a larger pretrained model to learn from, and running it over the training images once."""

import math

import torch
from torch import nn

from archloom.cost.measure import count_network
from archloom.data.images import ImageSet
from archloom.methods.assemble.method import useful_sizes
from archloom.methods.assemble.zoo import DEFAULT_TEACHER
from archloom.networks.donors import Donor, UnreachableWeightsError, load_donor
from archloom.networks.weights import is_whole, read_tensors, write_tensors
from archloom.pipeline.setup import Setup
from archloom.progress import progress_bar, say
from archloom.runs.journal import Teacher
from archloom.runs.ledger import Ledger
from archloom.training.checkpoints import Checkpoint
from archloom.training.evaluation import run_over
from archloom.training.hints import Hints

_SMALLEST_SIZE, _LARGEST_SIZE, _UNTIMED_SIZE = 64, 160, 96
_LEAST_ADVANTAGE = 3  # the teacher's work over the pupil's
_LEAST_COVER = 0.3  # of the images
_MOST_IMAGES, _CHUNK = 100_000, 64
_DENSE_SPEED = 2  # how much sooner a large dense model gets through its work than the reference network


class Teaching:
    def __init__(self, setup: Setup, ledger: Ledger) -> None:
        self._setup, self._ledger, self._task = setup, ledger, setup.task
        self._donor: Donor | None = None

    def choose(self, pupil_work: int) -> Teacher | None:
        """At the largest size at which it gets through the images in its share of the time."""
        request, task = self._setup.plan.request, self._task
        name = request.training.teacher
        if name is None:
            searches_the_zoo = request.architecture is None and request.method in ("auto", "assemble", "finetune")
            name = searches_the_zoo and request.assemble.zoo is None and not self._setup.offline and DEFAULT_TEACHER
        if not name:
            return None
        try:
            donor = self._load(name)
        except UnreachableWeightsError:
            say(f"Going on without {name}, which cannot be downloaded.")
            return None
        sizes = [size for size in useful_sizes(max(task.images.native_size, 32)) if donor.accepts(size)]
        sizes = [size for size in sizes if _SMALLEST_SIZE <= size <= _LARGEST_SIZE] or [donor.native_size]
        # Work grows with the area, and counting it once for each size would take seconds.
        per_pixel = count_network(donor.features(sizes[0]), sizes[0]).work / sizes[0] ** 2
        seconds = self._setup.plan.teaching_seconds()
        images = min(len(task.images), _MOST_IMAGES)
        pixels = _UNTIMED_SIZE**2
        if seconds is not None:
            pixels = int(seconds * _DENSE_SPEED / task.throughput.forward_seconds(per_pixel, images))
        size = max((size for size in sizes if size**2 <= pixels), default=sizes[0])
        worthwhile = pixels >= _LEAST_COVER * size**2 and per_pixel * size**2 >= _LEAST_ADVANTAGE * pupil_work
        return Teacher(name=name, size=size) if worthwhile or request.training.teacher else None

    def hints(self) -> Hints | None:
        """For as many images as the time allows. They are kept, so that a resumed run learns from the same."""
        teacher, task, path = self._ledger.journal.teacher, self._task, self._ledger.folder.hints
        if teacher is None:
            return None
        images = (task.images + self._setup.dataset.validation).sample(_MOST_IMAGES, task.seed)
        stored, metadata = read_tensors(path) if is_whole(path) else ({}, {})
        chunks = list(stored.values())
        if "complete" not in metadata:
            allowed = self._setup.plan.teaching_seconds()
            end = math.inf if allowed is None else task.deadline("teaching", 1.2 * allowed)
            network, saved = self._load(teacher.name).features(teacher.size), task.clock.seconds
            with progress_bar(f"Running {teacher.name}") as update:
                for first in range(sum(map(len, chunks)), len(images), _CHUNK):
                    chunks.append(self._run(network, images[first : first + _CHUNK], teacher.size))
                    update(first / len(images))
                    if task.clock.seconds > end:
                        break
                    if task.clock.seconds - saved > Checkpoint.interval_seconds:
                        write_tensors(path, {"features": torch.cat(chunks)})
                        self._ledger.record()
                        saved = task.clock.seconds
            write_tensors(path, {"features": torch.cat(chunks)}, complete="")
        features, self._donor = torch.cat(chunks), None
        described = f"{teacher.name} at {teacher.size} px"
        return Hints.of(described, images.rows[: len(features)], features, len(images.store.pixels))

    def _run(self, network: nn.Module, images: ImageSet, size: int) -> torch.Tensor:
        device, low = self._task.device, self._task.throughput.precision == torch.bfloat16
        with torch.autocast(device.type, torch.bfloat16, enabled=low):
            return run_over(network, images, size, device).half()

    def _load(self, name: str) -> Donor:
        self._donor = self._donor or load_donor(name, downloading=self._task.clock.paused)
        return self._donor
