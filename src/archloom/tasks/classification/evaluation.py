"""`archloom evaluate`: scoring an exported classifier on labelled images. It needs no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from archloom.data.fingerprints import fingerprints, stacked
from archloom.data.history import history_of, list_as_before
from archloom.data.inspection import RECORD, inspect
from archloom.data.kinship import Kinship, first_alike, near_pairs
from archloom.data.layout import IMAGE, Layout
from archloom.data.listing import Part, printable
from archloom.data.sources import Data, describe_source
from archloom.errors import ArchloomError
from archloom.inference.files import ImageFile
from archloom.inference.images import PixelRule
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.pictures import Picture, UnreadableImageError
from archloom.inference.predictor import Prediction, Predictor
from archloom.records.data import Split

_PREFERRED: tuple[Part, ...] = ("test", "validation", "train")
_NO_TEST = "The run trained or validated on all these images, or on their like, so this is no test."


class Evaluation(Figures):
    part: str  # "test" or "validation" if the data has that part, otherwise "all"
    labels_from: str
    notes: list[str]  # on how the data was read
    skipped: list[str]
    copies: int  # files that repeat another, and are not counted
    seen: int | None  # how many of the images, or their like, shaped the model; None for a bare ONNX file
    unseen_accuracy: float | None
    unseen: Figures | None  # for the other images, if some but not all were seen


def _about_depth(records: np.ndarray, rule: PixelRule) -> list[str]:
    if records["depth"].any() and not rule.levels_for:
        return ["These images have more than 8 bits and the model has no levels, so they are read on their full scale."]
    if rule.levels_for and not records["depth"].any():
        return ["The model was trained on images of more than 8 bits, and its levels do not apply to these."]
    return []


def evaluate(predictor: Predictor, data: Data, settings: Mapping[str, Any], split: Path | None) -> Evaluation:
    """`split` is the split.json of the model's run."""
    if unknown := set(settings) - set(Layout.model_fields):
        raise ArchloomError(f"There is no setting {unknown.pop()!r}. There are {', '.join(Layout.model_fields)}.")
    earlier = Split.read(split) if split else None
    listing, layout = list_as_before(data, Layout.among(settings), earlier)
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
    thumbnails = stacked(inspected[files[entry]][1] for entry in entries)
    prints = fingerprints(thumbnails)
    pairs = (
        np.empty((0, 2), int) if layout.group == IMAGE else near_pairs(records, prints, labels, thumbnails.__getitem__)
    )
    kin = Kinship(entries, records, pairs)
    counted = np.unique(first_alike(kin.labelled_copies(labels)))

    def figures(members: np.ndarray) -> Figures:
        given = [read[entries[at]] for at in members]
        answered = [each.label for each in given], [each.confidence for each in given]
        truths = [entries[at].label for at in members]
        return compare_labels(predictor.classes, truths, *answered, kin.families[members].tolist())

    history = history_of(earlier, records, prints, layout) if earlier else None
    unseen = counted[~kin.of_any(history.seen)[counted]] if history else counted
    whole, fair = figures(counted), figures(unseen) if 0 < len(unseen) < len(counted) else None
    if fair:
        flattery = (
            f"The run learned from {len(counted) - len(unseen):,} of these images; `unseen` has the fair figures."
        )
        whole = whole.replace(warnings=[flattery, *whole.warnings])
    elif not len(unseen):
        whole = whole.replace(warnings=[_NO_TEST, *whole.warnings])
    return Evaluation(
        **dict(whole),
        part="all" if part == "train" else part,
        labels_from=listing.labels_from,
        notes=listing.notes + _about_depth(records, predictor.rule),
        skipped=[printable(str(answer)) for answer in answers.values() if isinstance(answer, ArchloomError)],
        copies=len(read) - len(counted),
        seen=len(counted) - len(unseen) if history else None,
        unseen_accuracy=(fair or whole).accuracy if history and len(unseen) else None,
        unseen=fair,
    )
