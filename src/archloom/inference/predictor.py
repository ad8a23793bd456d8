"""Classifying images with an exported model."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, repeat
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, Json, ValidationError

from archloom.cores import usable_cores
from archloom.errors import ArchloomError
from archloom.inference.files import Packed
from archloom.inference.images import PixelRule, resize
from archloom.inference.pictures import ImageSource, Picture, UnreadableImageError, open_picture
from archloom.inference.session import open_described
from archloom.storage import explain

_BATCH = 16

type Opening = Callable[[Any], Picture]


class _Metadata(BaseModel):
    classes: Json[list[str]]
    size: Json[Annotated[int, Field(ge=1, le=2048)]]
    resize: Json[dict[str, Any]]
    latency_ms: Json[float | None] = None


@dataclass(frozen=True)
class Prediction:
    path: str | None  # None for an image given in memory
    label: str
    confidence: float


class NoClassifierError(ArchloomError):
    pass


class Predictor:
    def __init__(self, model: bytes, name: str | Path = "The model") -> None:
        self._session, metadata = open_described(model, name)
        if "classes" not in metadata:
            raise NoClassifierError(f"{name} has no class names. Give a classifier that archloom exported.")
        try:
            described = _Metadata.model_validate(metadata)
            self.rule = PixelRule.from_metadata(described.resize)
        except ValidationError as error:
            raise ArchloomError(f"Cannot read the metadata of {name}: {explain(error)}.") from None
        self.classes, self.size, self.made_latency_ms = described.classes, described.size, described.latency_ms
        self._input, *_ = self._session.get_inputs()
        self._fixed_batch = next((each for each in self._input.shape[:1] if isinstance(each, int)), None)

    def refuse_a_misfit(self, name: str | Path) -> None:
        """Refuses a graph that does not match its metadata, as after another tool has changed it."""
        batch, cure = self._fixed_batch or 1, "Export it from its run again."
        try:
            shape = self._run(np.zeros((batch, 3, self.size, self.size), np.float32)).shape
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ArchloomError(
                f"{name} does not take the {self.size} px images that its metadata names. {cure}"
            ) from error
        if shape != (batch, len(self.classes)):
            raise ArchloomError(
                f"{name} names {len(self.classes)} classes, but its output has the shape {shape}. {cure}"
            )

    def logits(self, images: np.ndarray) -> np.ndarray:
        """The logits for float32 images in 0..1, shaped N×3×size×size."""
        if (batch := self._fixed_batch) is None:
            return self._run(images)
        batches = np.resize(images, (-(-len(images) // batch), batch, *images.shape[1:]))  # repeats fill the last
        return np.concatenate(list(map(self._run, batches)))[: len(images)]

    def _run(self, images: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input.name: images})[0]

    def open(self, source: ImageSource) -> Picture:
        return open_picture(source, self.size, self.rule.pages)

    def predict(
        self, sources: Sequence[ImageSource], opening: Opening | None = None
    ) -> Iterator[Prediction | UnreadableImageError]:
        """One answer for each source, in order. Every core decodes and classifies batches of its own.

        `opening` stands in for `open`, for a caller that wants to see the pictures too.
        """
        workers, batches = usable_cores(), batched(sources, _BATCH, strict=False)
        with ThreadPoolExecutor(workers) as pool:
            for answers in pool.map(self._predict_batch, batches, repeat(opening or self.open), buffersize=2 * workers):
                yield from answers

    def _predict_batch(
        self, sources: Sequence[ImageSource], opening: Opening
    ) -> list[Prediction | UnreadableImageError]:
        paths = [str(source) if isinstance(source, str | os.PathLike | Packed) else None for source in sources]
        images = np.zeros((len(sources), 3, self.size, self.size), np.float32)
        errors = {}
        for index, source in enumerate(sources):
            try:
                images[index] = resize(self.rule.render(opening(source)), self.size, self.size).transpose(2, 0, 1)
            except UnreadableImageError as error:
                errors[index] = UnreadableImageError(f"Cannot read {paths[index] or 'an image'}: {error}.")
        images /= 255
        logits = self.logits(images)
        confidences = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        return [
            errors.get(index) or Prediction(path, self.classes[logits[index].argmax()], float(confidences[index]))
            for index, path in enumerate(paths)
        ]
