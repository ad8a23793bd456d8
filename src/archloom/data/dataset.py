"""Labelled images, read, checked and split."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from archloom.data.cache import Cache, Decoded
from archloom.data.images import ImageSet
from archloom.data.listing import Entry, Part, names, printable, thinned
from archloom.data.sources import Data, describe_source, list_data, location
from archloom.data.splits import assign_parts, families_of
from archloom.errors import ArchloomError
from archloom.inference.images import DETAIL_PIXELS, FULL_WHITE, ImageFile
from archloom.runs.clock import OffTheClock
from archloom.runs.data import DataSummary, Split
from archloom.storage import digest
from archloom.tables import plain_spelling

_MOST_UNREADABLE = 0.05
_DARK = 32
_FEWEST_IMAGES, _FEWEST_PER_CLASS = 2000, 10


@dataclass(frozen=True)
class Dataset:
    train: ImageSet
    validation: ImageSet
    test_files: list[tuple[ImageFile, str]]  # files and not pixels: nothing but the exported model is run on them
    test_names: list[str]
    summary: DataSummary
    split: Split
    digest: str
    decode_seconds_per_image: float

    def testing_seconds(self, latency_ms: float) -> float:
        # Decoding holds Python's lock for much of its time, so it is not shared out among the cores.
        return len(self.test_files) * (self.decode_seconds_per_image + latency_ms / 1e3 / (os.cpu_count() or 1))


@dataclass(frozen=True)
class Reading:
    """The work ahead, once the files are listed."""

    images: int
    fewest: int  # that are worth training on
    seconds_an_image: Callable[[], float]


Allowance = Callable[[Reading], int | None]  # how many images to read, or None for all; it may refuse by raising


def read_dataset(
    data: Data,
    size: int | None = None,
    allow: Allowance = lambda reading: None,
    downloading: OffTheClock = nullcontext,
    seen: Collection[str] = (),
) -> Dataset:
    """`seen` holds the digests of files that the starting weights were trained on, which cannot serve as a test."""
    listing, source = list_data(data, downloading), describe_source(data)
    fewest = max(_FEWEST_IMAGES, _FEWEST_PER_CLASS * len(_check_classes(source, listing.entries)))
    cache, offered = Cache(listing, max(size or 0, DETAIL_PIXELS)), len(listing.entries)
    if (sample := allow(Reading(offered, min(fewest, offered), cache.seconds_an_image))) is not None:
        listing = replace(listing, entries=thinned(listing.entries, sample))
        listing.notes.append(
            f"There was time to read {len(listing.entries):,} of the {offered:,} images. To use more, give more "
            "--time, or first run `archloom check`, which decodes them all."
        )
    decoded = cache.decode(listing.entries)
    skipped = _skipped(listing.entries, decoded)
    rows = np.delete(np.arange(len(listing.entries)), np.array(list(decoded.failures), int))
    entries = [entry for row, entry in enumerate(listing.entries) if row not in decoded.failures]
    digests, file_digests = (each[rows].tolist() for each in (decoded.pixel_digests, decoded.file_digests))
    file_digests = list(map(bytes.decode, file_digests))
    classes = _check_classes(source, entries)
    parts = assign_parts(entries, digests)
    notes = listing.notes + _duplicate_notes(entries, digests, len(entries) - sum(map(len, parts.values())))
    families = families_of(entries, digests) if seen else []
    trained_on = {family for family, file in zip(families, file_digests, strict=False) if file in seen}
    if known := {index for index in parts["test"] if seen and families[index] in trained_on}:
        parts["test"] = [index for index in parts["test"] if index not in known]
        notes.append(f"Left out {len(known)} test images that the earlier run was trained on, or their like.")
    if not parts["validation"] or not parts["test"]:
        raise ArchloomError(
            f"{source} has too few different images to hold some out for validation and testing. "
            "Add images: each class needs at least three, or three groups, and twenty or more is better."
        )
    store, class_numbers = decoded.store, {name: number for number, name in enumerate(classes)}

    def image_set(part: Part) -> ImageSet:
        labels = [class_numbers[entries[index].label] for index in parts[part]]
        return ImageSet(store, rows[parts[part]], np.array(labels), len(classes))

    def files(part: Part) -> dict[str, str]:
        return {printable(entries[index].path): file_digests[index] for index in parts[part]}

    train = image_set("train")
    if (brightest := int(store.read(train.rows[:: 1 + len(train) // 64]).max())) < _DARK:
        notes.append(f"The images reach only {brightest} of 255. If they have more than 8 bits, stretch their range.")
    spellings = Counter(map(plain_spelling, classes))
    if alike := [name for name in classes if spellings[plain_spelling(name)] > 1]:
        notes.append(f"These are separate classes, though they are spelled alike: {names(alike)}.")
    if untested := set(classes) - {entries[index].label for index in parts["test"]}:
        notes.append(f"There is no test image of {names(untested)}.")
    # The split follows the pixels, so whatever changes them or binds images together makes it other data.
    described = [(entry.label, entry.part, each) for entry, each in zip(entries, file_digests, strict=True)]
    binding = [*(e.group for e in entries if e.group), *{decoded.white} - {FULL_WHITE}]
    binding += ["hashed at the usual size"] * (max(store.shape) > DETAIL_PIXELS)
    summary = DataSummary(
        classes=classes,
        train=len(parts["train"]),
        validation=len(parts["validation"]),
        test=len(parts["test"]),
        height=store.shape[0],
        width=store.shape[1],
        skipped=skipped,
        notes=notes,
        white=decoded.white,
        source=location(data),
        sample=sample,
    )
    return Dataset(
        train=train,
        validation=image_set("validation"),
        test_files=[(listing.file(entries[index]), entries[index].label) for index in parts["test"]],
        test_names=[printable(entries[index].path) for index in parts["test"]],
        summary=summary,
        split=Split(train=files("train"), validation=files("validation"), test=files("test"), inherited=sorted(seen)),
        digest=digest(repr(described + binding).encode()),
        decode_seconds_per_image=cache.typical.seconds_per_image,
    )


def _check_classes(source: str, entries: list[Entry]) -> list[str]:
    classes = {entry.label for entry in entries if entry.part == "train"}
    if len(classes) < 2:
        found = f"only the class {names(classes)}" if classes else "no training images"
        raise ArchloomError(f"{source} has {found}. Training needs images of two or more classes.")
    for part in ("validation", "test"):
        if unknown := {entry.label for entry in entries if entry.part == part} - classes:
            raise ArchloomError(
                f"The {part} images of {source} have classes that the training images lack: {names(unknown)}. "
                "Classes are matched by name, so correct the spelling, or add or remove those images."
            )
    return sorted(classes)


def _skipped(entries: list[Entry], decoded: Decoded) -> dict[str, str]:
    skipped = {printable(entries[row].path): reason for row, reason in decoded.failures.items()}
    if len(skipped) > max(3, _MOST_UNREADABLE * len(entries)) or len(skipped) == len(entries):
        examples = "; ".join(f"{path} ({reason})" for path, reason in list(skipped.items())[:3])
        raise ArchloomError(
            f"{len(skipped)} of {len(entries)} images cannot be read, such as {examples}. Convert or remove them."
        )
    return skipped


def _duplicate_notes(entries: list[Entry], digests: list[bytes], repeats: int) -> list[str]:
    copies, uses = defaultdict(list), Counter(digests)
    for entry, each in zip(entries, digests, strict=True):
        if uses[each] > 1:
            copies[each].append(entry)
    conflicts = [group for group in copies.values() if len({entry.label for entry in group}) > 1]
    notes = []
    if repeats:
        notes.append(f"Left out {repeats} validation or test images that repeat another, or whose group is trained on.")
    if conflicts:
        example = " and ".join(printable(entry.path) for entry in conflicts[0][:2])
        notes.append(f"{len(conflicts)} images stand under more than one label, such as {example}.")
    return notes
