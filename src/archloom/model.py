"""A trained image classifier, opened from a run folder or an ONNX file."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from archloom.data.listing import Part, names, printable
from archloom.data.sources import Data, describe_source, list_data
from archloom.errors import ArchloomError
from archloom.inference.images import ImageSource, UnreadableImageError, find_images
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.predictor import Prediction, Predictor
from archloom.runs.data import Split
from archloom.runs.stored import StoredModel
from archloom.storage import digest

if TYPE_CHECKING:
    from torch import nn

    from archloom.networks.backbone import Backbone
    from archloom.networks.custom import UserSpace


class Evaluation(Figures):
    part: str  # "test" or "validation" if the data has that part, otherwise "all"
    skipped: list[str]
    copies: int  # files that repeat another, and are not counted
    seen: int | None  # how many of the images the run trained or validated on; None for a bare ONNX file
    unseen_accuracy: float | None


class Model(StoredModel):
    """Predictions come from the exported file, so only `module` needs torch."""

    def __init__(self, path: str | os.PathLike[str], space: "UserSpace | None" = None) -> None:
        super().__init__(path)
        self._space, self._predictor = space, Predictor(self.onnx_path.read_bytes(), self.onnx_path)
        self._made_latency_ms = self._predictor.made_latency_ms
        self.classes = self._predictor.classes
        self.size = self._predictor.size

    @cached_property
    def module(self) -> "nn.Module":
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

    def backbone(self, strides: Collection[int] | None = None) -> "Backbone":
        """A copy of the network that returns its feature maps; by default at every stride from 4 up."""
        from archloom.networks.backbone import Backbone

        return Backbone(self.module, self.size, strides)

    def predict(self, images: ImageSource | Iterable[ImageSource]) -> list[Prediction]:
        """One prediction for each file, Pillow image or uint8 array, and for each image below a folder."""
        predictions = []
        for answer in self.predict_each(images):
            if isinstance(answer, ArchloomError):
                raise answer
            predictions.append(answer)
        return predictions

    def predict_each(self, images: ImageSource | Iterable[ImageSource]) -> Iterator[Prediction | UnreadableImageError]:
        """As `predict`, but one answer at a time, and with an error in place of each image that cannot be read."""
        single = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
        sources: list[ImageSource] = []
        for source in [images] if single else images:  # type: ignore[union-attr]
            if isinstance(source, str | os.PathLike) and Path(source).is_dir():
                below = [Path(source, *parts) for parts in find_images(Path(source))]
                if not below:
                    yield UnreadableImageError(f"There are no images in {source}.")
                sources += below
            else:
                sources.append(source)  # type: ignore[arg-type]
        yield from self._predictor.predict(sources)

    def evaluate(self, data: Data) -> Evaluation:
        """Scores the test part of the data, or else its validation part, or else all of it."""
        listing, source = list_data(data), describe_source(data)
        order: tuple[Part, ...] = ("test", "validation", "train")
        part = next((part for part in order if any(entry.part == part for entry in listing.entries)), "train")
        files = [(listing.file(entry), entry.label) for entry in listing.entries if entry.part == part]
        if unknown := {label for _, label in files} - set(self.classes):
            raise ArchloomError(
                f"The classes {names(unknown)} are in {source}, but the model knows {names(self.classes)}."
            )
        answers = list(self._predictor.predict([file for file, _ in files]))
        read = [(*pair, each) for pair, each in zip(files, answers, strict=True) if isinstance(each, Prediction)]
        if not read:
            raise ArchloomError(f"No image in {source} can be read. {answers[0] if answers else ''}")
        distinct = {(digest(file.read_bytes()), truth): answer for file, truth, answer in read}
        truths, seen = [truth for _, truth in distinct], self._seen_digests()
        labels, confidences = zip(*((each.label, each.confidence) for each in distinct.values()), strict=True)
        unseen = [truth == answer.label for (content, truth), answer in distinct.items() if content not in seen]
        return Evaluation(
            **dict(compare_labels(self.classes, truths, labels, confidences)),
            part="all" if part == "train" else part,
            skipped=[printable(str(answer)) for answer in answers if isinstance(answer, ArchloomError)],
            copies=len(read) - len(distinct),
            seen=len(distinct) - len(unseen) if seen else None,
            unseen_accuracy=sum(unseen) / len(unseen) if seen and unseen else None,
        )

    def _seen_digests(self) -> set[str]:
        if self._run is None or not self._run.split.exists():
            return set()
        return Split.read(self._run.split).seen()
