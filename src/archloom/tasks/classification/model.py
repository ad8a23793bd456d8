"""A trained image classifier, opened from a run folder or an ONNX file."""

from __future__ import annotations  # or `inspect.signature` would need the names that are not imported yet

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from archloom.errors import ArchloomError
from archloom.inference.files import find_images
from archloom.inference.pictures import ImageSource, UnreadableImageError
from archloom.inference.predictor import Prediction, Predictor
from archloom.records.stored import StoredModel

if TYPE_CHECKING:
    from torch import nn

    from archloom.data.sources import Data
    from archloom.networks.backbone import Backbone
    from archloom.networks.custom import UserSpace
    from archloom.tasks.classification.evaluation import Evaluation


class Model(StoredModel):
    """Predictions come from the exported file, so only `module` needs torch."""

    def __init__(self, path: str | os.PathLike[str], space: UserSpace | None = None) -> None:
        super().__init__(path)
        self._space, self._predictor = space, Predictor(self.onnx_path.read_bytes(), self.onnx_path)
        self._predictor.refuse_a_misfit(self.onnx_path)
        self._made_latency_ms = self._predictor.made_latency_ms
        self.classes = self._predictor.classes
        self.size = self._predictor.size

    @cached_property
    def module(self) -> nn.Module:
        """The PyTorch network in evaluation mode, from RGB in 0..1 to logits."""
        run = self._require_run()
        from archloom.exports.onnx import example_images, mismatch
        from archloom.networks.families import build_network, read_architecture
        from archloom.networks.weights import load_weights

        network = build_network(read_architecture(run.architecture), self._space)
        network = load_weights(network, run.weights).eval()
        # The code of a user's space is not stored, so it may have changed.
        if self._space is not None and mismatch(network, self._predictor, example_images(self.size)):
            raise ArchloomError(f"With this space the network differs from {self.onnx_path}. Give the run's own.")
        return network

    def backbone(self, strides: Collection[int] | None = None) -> Backbone:
        """A copy of the network that returns its feature maps; by default at every stride from 4 up."""
        from archloom.networks.backbone import Backbone

        return Backbone(self.module, self.size, strides)

    def predict(self, images: ImageSource | Iterable[ImageSource]) -> list[Prediction]:
        """One prediction for each file, its bytes, a Pillow image or an array, and for each image below a folder."""
        predictions = []
        for answer in self.predict_each(images):
            if isinstance(answer, ArchloomError):
                raise answer
            predictions.append(answer)
        return predictions

    def predict_each(self, images: ImageSource | Iterable[ImageSource]) -> Iterator[Prediction | UnreadableImageError]:
        """As `predict`, but one answer at a time, and with an error in place of each image that cannot be read."""
        single = isinstance(images, str | os.PathLike | bytes | Image.Image) or getattr(images, "ndim", 4) in (2, 3)
        if hasattr(images, "columns"):
            raise ArchloomError("Give the DataFrame's column of paths, such as frame['path'].")
        sources: list[ImageSource] = []
        for source in [images] if single else images:  # type: ignore[union-attr]
            if isinstance(source, str | os.PathLike) and Path(source).is_dir():
                below = find_images(Path(source))
                if not below:
                    yield UnreadableImageError(f"There are no images in {source}.")
                sources += below
            else:
                sources.append(source)  # type: ignore[arg-type]
        yield from self._predictor.predict(sources)

    def evaluate(self, data: Data, **layout: Any) -> Evaluation:
        """Scores the test part of the data, or else its validation part, or else all of it.

        `labels`, `group`, `split` and `ignore` are as for `search`.
        """
        from archloom.tasks.classification.evaluation import evaluate

        split = self._run.split if self._run and self._run.split.exists() else None
        return evaluate(self._predictor, data, layout, split)
