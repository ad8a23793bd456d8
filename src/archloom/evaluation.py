"""`archloom evaluate`: scoring an exported classifier on labelled images. It needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from archloom.data.fingerprints import SIDE, fingerprints
from archloom.data.history import history_of
from archloom.data.inspection import RECORD, inspect
from archloom.data.kinship import Kinship, first_alike, near_pairs
from archloom.data.layout import IMAGE, Layout
from archloom.data.listing import Part, printable
from archloom.data.sources import Data, describe_source, list_data
from archloom.errors import ArchloomError
from archloom.inference.files import ImageFile
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.pictures import Picture, UnreadableImageError
from archloom.inference.predictor import Prediction, Predictor
from archloom.runs.data import Split

_PREFERRED: tuple[Part, ...] = ("test", "validation", "train")


class Evaluation(Figures):
    part: str  # "test" or "validation" if the data has that part, otherwise "all"
    labels_from: str
    notes: list[str]  # on how the data was read
    skipped: list[str]
    copies: int  # files that repeat another, and are not counted
    seen: int | None  # how many of the images, or their like, shaped the model; None for a bare ONNX file
    unseen_accuracy: float | None
    unseen: Figures | None  # for the other images, if some but not all were seen


def evaluate(predictor: Predictor, data: Data, settings: Mapping[str, Any], split: Path | None) -> Evaluation:
    """`split` is the split.json of the model's run."""
    if unknown := set(settings) - set(Layout.model_fields):
        raise ArchloomError(f"There is no setting {unknown.pop()!r}. There are {', '.join(Layout.model_fields)}.")
    listing = list_data(data, layout := Layout.among(settings))
    part = next((part for part in _PREFERRED if any(entry.part == part for entry in listing.entries)), "train")
    files = {entry: listing.file(entry) for entry in listing.entries if entry.part == part}
    inspected = {}

    def opening(file: ImageFile) -> Picture:
        try:
            content = file.read_bytes()
        except OSError as error:
            raise UnreadableImageError(error.strerror) from None
        inspected[file] = inspect(content, picture := predictor.open(content))
        return picture

    answers = dict(zip(files, predictor.predict(list(files.values()), opening), strict=True))
    read = {entry: answer for entry, answer in answers.items() if isinstance(answer, Prediction)}
    if not read:
        raise ArchloomError(f"No image in {describe_source(data)} can be read. {next(iter(answers.values()), '')}")

    entries, (_, labels) = list(read), np.unique([entry.label for entry in read], return_inverse=True)
    records = np.array([inspected[files[entry]][0] for entry in entries], RECORD)
    thumbnails = np.frombuffer(b"".join(inspected[files[entry]][1] for entry in entries), np.uint8).reshape(
        -1, SIDE, SIDE
    )
    prints = fingerprints(thumbnails)
    pairs = (
        np.empty((0, 2), int) if layout.group == IMAGE else near_pairs(records, prints, labels, thumbnails.__getitem__)
    )
    kin = Kinship(entries, records, pairs)
    counted = np.unique(first_alike(kin.copies * (labels.max() + 1) + labels))

    def figures(members: np.ndarray) -> Figures:
        given = [read[entries[at]] for at in members]
        answered = [each.label for each in given], [each.confidence for each in given]
        truths = [entries[at].label for at in members]
        return compare_labels(predictor.classes, truths, *answered, kin.families[members].tolist())

    history = history_of(Split.read(split), records, prints, layout) if split else None
    unseen = counted[~kin.of_any(history.seen)[counted]] if history else counted
    whole, fair = figures(counted), figures(unseen) if 0 < len(unseen) < len(counted) else None
    return Evaluation(
        **dict(whole),
        part="all" if part == "train" else part,
        labels_from=listing.labels_from,
        notes=listing.notes,
        skipped=[printable(str(answer)) for answer in answers.values() if isinstance(answer, ArchloomError)],
        copies=len(read) - len(counted),
        seen=len(counted) - len(unseen) if history else None,
        unseen_accuracy=(fair or whole).accuracy if history and len(unseen) else None,
        unseen=fair,
    )
