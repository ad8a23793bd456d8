"""Labelled images, read, checked and split."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from archloom.clock import OffTheClock
from archloom.cores import usable_cores
from archloom.data import findings
from archloom.data.cache import Cache
from archloom.data.history import digests_by_0_4, history_of, list_as_before, record_split
from archloom.data.images import ImageSet
from archloom.data.inspection import with_levels
from archloom.data.kinship import Kinship, near_pairs
from archloom.data.layout import IMAGE, Layout
from archloom.data.listing import Entry, printable, thinned
from archloom.data.sources import Data, describe_source, location
from archloom.data.splits import TEST, TRAIN, VALIDATION, Sides, assign_parts
from archloom.errors import ArchloomError, names
from archloom.inference.files import ImageFile
from archloom.inference.images import PixelRule
from archloom.inference.pictures import DETAIL_PIXELS
from archloom.records.data import DataSummary, Split
from archloom.storage import digest

_MOST_UNREADABLE = 0.05
_FEWEST_IMAGES, _FEWEST_PER_CLASS = 2000, 10
_NEARLY_ALL = 0.9
_SHOWN_NEAR_COPIES = 6


@dataclass(frozen=True)
class Dataset:
    train: ImageSet
    validation: ImageSet
    test_files: list[tuple[ImageFile, str]]  # files and not pixels: nothing but the exported model is run on them
    test_names: list[str]
    test_families: list[int]  # images of one family are not independent evidence
    has_given_test: bool
    near_copies: list[dict[str, ImageFile]]  # a few pairs to show, by name
    summary: DataSummary
    split: Split
    content_digest: str  # of the files, and their labels, given parts and groups
    digest: str  # of those and the split
    former_digests: Callable[[], dict[str, PixelRule]]  # see `digests_by_0_4`
    decode_seconds_per_image: float

    def testing_seconds(self, latency_ms: float) -> float:
        # Decoding holds Python's lock for much of its time, so it is not shared out among the cores.
        return len(self.test_files) * (self.decode_seconds_per_image + latency_ms / 1e3 / usable_cores())


@dataclass(frozen=True)
class Reading:
    """The work of decoding the listed files, from which a caller decides how many there is time for."""

    images: int
    fewest: int  # the fewest images that are worth training on
    seconds_an_image: Callable[[], float]


type Allowance = Callable[[Reading], int | None]  # how many images to read, or None for all; it may refuse by raising


def read_dataset(
    data: Data,
    size: int | None = None,
    allow: Allowance = lambda reading: None,
    downloading: OffTheClock = nullcontext,
    earlier: Split | None = None,
    layout: Layout = Layout(),
    rule: PixelRule | None = None,
) -> Dataset:
    """Lists, decodes and splits the data.

    `earlier` is the split of a run whose weights are used again; its images keep their parts. `rule` is that of a
    finished model, if the images are read for it.
    """
    source = describe_source(data)
    listing, layout = list_as_before(data, layout, earlier, downloading)
    fewest = max(_FEWEST_IMAGES, _FEWEST_PER_CLASS * len(_check_classes(source, listing.entries)))
    cache, offered = Cache(listing, largest_side := max(size or 0, DETAIL_PIXELS)), len(listing.entries)
    if (sample := allow(Reading(offered, min(fewest, offered), cache.seconds_an_image))) is not None:
        listing = replace(listing, entries=thinned(listing.entries, sample))
        listing.notes.append(
            f"There was time to read {len(listing.entries):,} of the {offered:,} images. To use more, give more "
            "--time, or first run `archloom check`, which decodes them all."
        )
    decoded, failures = cache.decode(listing.entries)
    skipped = _skipped(listing.entries, failures)
    rows = np.delete(np.arange(len(listing.entries)), np.array(list(failures), int))
    entries = [listing.entries[row] for row in rows.tolist()]
    classes = _check_classes(source, entries)
    numbers = {name: number for number, name in enumerate(classes)}
    labels, records = np.array([numbers[entry.label] for entry in entries]), decoded.records[rows]

    prints, pairs = decoded.fingerprints(rows), np.empty((0, 2), int)
    if layout.group != IMAGE:
        pairs = cache.near_copies(
            digest(records["pixel_digest"].tobytes() + labels.tobytes()),
            lambda: near_pairs(records, prints, labels, lambda some: decoded.thumbnails(rows[some])),
        )
    kin = Kinship(entries, records, pairs)
    sides = assign_parts(kin, labels, history_of(earlier, records, prints, layout) if earlier else None)
    _require_a_test(source, kin, labels, sides, earlier is not None)
    train, validation, test = (np.flatnonzero(sides.parts == part) for part in (TRAIN, VALIDATION, TEST))

    # The levels follow the training images, which are known only now. The cache has mostly guessed them.
    rule = rule or with_levels(cache.typical.rule, records[train] if records["depth"][train].any() else records)
    if rule != cache.typical.rule:
        cache.use(rule)
        decoded, lost = cache.decode(listing.entries)
        if set(lost) != set(failures):
            raise ArchloomError(f"The files of {source} changed while they were read. Run the command again.")
    store = decoded.store
    notes = [
        *listing.notes,
        *findings.about_kin(kin, labels, sides),
        *["Near-copies were not looked for. If there are any, the test flatters the model."] * (layout.group == IMAGE),
        *findings.about_pixels(entries, records, rule, max(store.shape), largest_side),
        *findings.about_classes(classes, labels, sides),
    ]
    summary = DataSummary(
        classes=classes,
        train=len(train),
        validation=len(validation),
        test=len(test),
        height=store.shape[0],
        width=store.shape[1],
        skipped=skipped,
        notes=notes,
        labels_from=listing.labels_from,
        near_copies=None if layout.group == IMAGE else findings.count_near_copies(kin),
        longest_side=int(np.median(records["longest_side"])),
        pixels=rule,
        source=location(data),
        sample=sample,
    )
    shown = findings.near_copy_examples(kin, _SHOWN_NEAR_COPIES)
    settings = layout.model_dump(mode="json", exclude_defaults=True)
    content = digest(records["file_digest"].tobytes() + repr([layout.group, *(e[1:4] for e in entries)]).encode())
    return Dataset(
        train=ImageSet(store, rows[train], labels[train], len(classes)),
        validation=ImageSet(store, rows[validation], labels[validation], len(classes)),
        test_files=[(listing.file(entries[at]), entries[at].label) for at in test],
        test_names=[printable(entries[at].path) for at in test],
        test_families=kin.families[test].tolist(),
        has_given_test=entries[test[0]].part == "test",
        near_copies=[{printable(entries[at].path): listing.file(entries[at]) for at in pair} for pair in shown],
        summary=summary,
        split=record_split(kin, sides, prints, earlier).replace(source=summary.source, layout=settings),
        content_digest=content,
        digest=digest(content.encode() + sides.parts.astype(np.uint8).tobytes()),
        former_digests=partial(digests_by_0_4, entries, records["file_digest"].copy()),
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


def _skipped(entries: list[Entry], failures: dict[int, str]) -> dict[str, str]:
    skipped = {printable(entries[row].path): reason for row, reason in failures.items()}
    if len(skipped) > max(3, _MOST_UNREADABLE * len(entries)) or len(failures) == len(entries):
        examples = "; ".join(f"{path} ({reason})" for path, reason in list(skipped.items())[:3])
        raise ArchloomError(
            f"{len(skipped)} of {len(entries)} images cannot be read, such as {examples}. Convert or remove them."
        )
    return skipped


def _require_a_test(source: str, kin: Kinship, labels: np.ndarray, sides: Sides, has_history: bool) -> None:
    _, firsts, sizes = np.unique(kin.scenes * (labels.max() + 1) + labels, return_index=True, return_counts=True)
    largest = np.zeros(labels.max() + 1, int)
    np.maximum.at(largest, labels[firsts], sizes)
    if largest.sum() >= _NEARLY_ALL * len(labels) and (examples := findings.near_copy_examples(kin, 1)):
        example = " and ".join(printable(kin.entries[at].path) for at in examples[0])
        raise ArchloomError(
            f"No honest test is possible: in each class of {source}, nearly all images show one scene, such as "
            f"{example}. Add images of other scenes. If they are separate things before a fixed camera, give "
            "--group image."
        )
    if has_history and TEST not in sides.parts:
        raise ArchloomError(
            f"No honest test is possible: the earlier run may have been trained on nearly every image of {source}. "
            "Add new images, or leave out --from."
        )
    if VALIDATION not in sides.parts or TEST not in sides.parts:
        if groups := {entry.group for entry in kin.entries} - {""}:
            raise ArchloomError(
                f"No honest test is possible: {source} has too few groups ({names(groups)}) to hold some out for "
                "validation and testing. Add groups. If their images are independent after all, give --group none."
            )
        raise ArchloomError(
            f"{source} has too few different images to hold some out for validation and testing. "
            "Add images: each class needs at least three that are not alike, and twenty or more is better."
        )
