"""Dividing images into training, validation and test parts.

Each family draws a number from 0 to 1 by a hash of its own name or pixels, and that alone gives its part. So the split
depends on no file's name, and other images can come and go without changing it.
"""

from binascii import a2b_hex
from dataclasses import dataclass

import numpy as np

from archloom.data.kinship import Kinship, first_alike
from archloom.data.listing import PARTS
from archloom.storage import digest

TRAIN, VALIDATION, TEST, LEFT_OUT = range(4)  # the first three are positions in PARTS

# The share that is held out, and the number of images at which it first halves. It halves again with each doubling.
_HELD_OUT = {TEST: (0.15, 2**17), VALIDATION: (0.10, 2**15)}
_LARGEST_HELD_OUT_FAMILY = 1 / 3  # of the images


@dataclass(frozen=True)
class History:
    """What an earlier run, whose weights are used again, did with each image."""

    seen: np.ndarray  # it or a close copy has shaped the weights
    trained: np.ndarray
    validated: np.ndarray
    tested: np.ndarray


@dataclass(frozen=True)
class Sides:
    """The split: each image's part, and why any was left out."""

    parts: np.ndarray  # LEFT_OUT for those of the three kinds below
    leaked: np.ndarray  # given for validation or testing, with kin in an earlier part
    seen: np.ndarray  # given for testing, with kin that the earlier run has seen
    repeated: np.ndarray  # a further copy of a held-out image


def assign_parts(kin: Kinship, labels: np.ndarray, history: History | None = None) -> Sides:
    """Gives each image its part. A part that was not given, or is now empty, is drawn from the training images."""
    given = np.fromiter((PARTS.index(entry.part) for entry in kin.entries), int, len(labels))
    earliest = np.full(len(labels), TEST)
    np.minimum.at(earliest, kin.families, given)
    leaked = given > earliest[kin.families]
    is_known = kin.of_any(history.seen) if history else np.zeros(len(labels), bool)
    seen = (given == TEST) & is_known & ~leaked
    parts = np.where(leaked | seen, LEFT_OUT, given)

    if missing := [part for part in _HELD_OUT if part not in parts]:
        pool, draws = parts == TRAIN, _draws(kin)
        parts[pool] = _by_draw(draws[pool], kin.families[pool], missing)
        if history:
            was_validated = kin.of_any(history.validated) & ~kin.of_any(history.trained)
            for part, marked in ((TEST, kin.of_any(history.tested)), (TRAIN, is_known), (VALIDATION, was_validated)):
                if part in (*missing, TRAIN):  # the later wins
                    parts[pool & marked] = part
        _cover_classes(parts, np.flatnonzero(pool), kin.families, labels, draws, missing, is_known)

    copies = first_alike(np.where(parts == LEFT_OUT, -1, kin.labelled_copies(labels)))
    repeated = np.isin(parts, (VALIDATION, TEST)) & (copies != np.arange(len(labels)))
    return Sides(np.where(repeated, LEFT_OUT, parts), leaked, seen, repeated)


def _draws(kin: Kinship) -> np.ndarray:
    """For each image, the number from 0 to 1 that its family draws.

    One member draws for all: a group, or else the largest file, which a further copy seldom displaces. That choice uses
    other bits than the draw, so large families are held out as often as small ones.
    """
    hashes, has_group = kin.records["pixel_digest"].copy(), np.array([bool(entry.group) for entry in kin.entries])
    hashes[has_group] = [digest(entry.group.encode()) for entry in kin.entries if entry.group]
    halves = np.frombuffer(a2b_hex(hashes.tobytes()), np.uint8).reshape(-1, 2, 5)
    draws, ranks = (halves @ 256.0 ** -np.arange(1, 6)).T  # each half of a hash as a fraction of 1
    sizes = (np.where(has_group, np.inf, kin.records[name]) for name in ("file_bytes", "longest_side"))
    order = np.lexsort((ranks, *sizes, kin.families))[::-1]
    return draws[order[first_alike(kin.families[order])]][np.argsort(order)]


def _by_draw(draws: np.ndarray, families: np.ndarray, missing: list[int]) -> np.ndarray:
    parts = np.full(len(draws), TRAIN)
    for part in missing:
        share, halving = _HELD_OUT[part]
        distance = draws if part == TEST else 1 - draws  # from opposite ends, so that neither share shifts the other
        parts[distance < share / 2 ** (len(draws) // halving).bit_length()] = part
    parts[np.bincount(families)[families] > _LARGEST_HELD_OUT_FAMILY * len(draws)] = TRAIN
    return parts


def _cover_classes(
    parts: np.ndarray,
    pool: np.ndarray,
    families: np.ndarray,
    labels: np.ndarray,
    draws: np.ndarray,
    missing: list[int],
    is_known: np.ndarray,
) -> None:
    """Moves the fewest families so that each class is trained on, and then tested, and then validated on, if it can."""
    classes = labels.max() + 1
    counts = np.zeros((LEFT_OUT + 1, classes), int)
    np.add.at(counts, (parts, labels), 1)
    by_class, by_family = (pool[np.argsort(key[pool], kind="stable")] for key in (labels, families))
    class_starts, sorted_families = np.searchsorted(labels[by_class], np.arange(classes + 1)), families[by_family]
    for rank, part in enumerate(needs := [TRAIN, *missing]):
        for label in np.flatnonzero(counts[part] == 0):
            offers = by_class[class_starts[label] : class_starts[label + 1]]
            offers = offers[~is_known[offers]] if part == TEST else offers
            nearness = draws[offers] if part == TEST else -draws[offers]
            for image in offers[np.lexsort((nearness, parts[offers] == TEST, is_known[offers]))]:
                if counts[part, label]:
                    break
                members = by_family[slice(*sorted_families.searchsorted([families[image], families[image] + 1]))]
                theirs, source = np.bincount(labels[members], minlength=classes), parts[image]
                if source in needs[:rank] and ((counts[source] == theirs) & (theirs > 0)).any():
                    continue  # the last of a class in a part that matters more
                counts[source] -= theirs
                counts[part] += theirs
                parts[members] = part
