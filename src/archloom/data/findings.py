"""What the user should know about the images that were read: copies, lost detail, and gaps in the test."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from archloom.data.inspection import Depth
from archloom.data.kinship import Kinship
from archloom.data.listing import Entry, printable
from archloom.data.splits import TEST, Sides
from archloom.errors import names
from archloom.inference.images import PixelRule
from archloom.tables import plain_spelling

_EXAMPLES = 3
_FAINT = 8  # grey levels from an image's darkest to its lightest
_SMALL_SHARE = 0.05


def near_copy_examples(kin: Kinship, most: int) -> list[tuple[int, int]]:
    """A few pairs of near-copies to show, each from another scene, spread over the data."""
    pairs = kin.near_pairs[np.unique(kin.scenes[kin.near_pairs[:, 0]], return_index=True)[1]]
    return [(one, other) for one, other in pairs[:: max(1, len(pairs) // most)][:most].tolist()]


def count_near_copies(kin: Kinship) -> int:
    return int(np.isin(kin.scenes, kin.scenes[kin.near_pairs[:, 0]]).sum())


def about_kin(kin: Kinship, labels: np.ndarray, sides: Sides) -> Iterator[str]:
    def pair(one: int, other: int) -> str:
        return f"{printable(kin.entries[one].path)} and {printable(kin.entries[other].path)}"

    if examples := near_copy_examples(kin, _EXAMPLES):
        yield (
            f"{count_near_copies(kin):,} images are near-copies of one another, in "
            f"{len(set(kin.scenes[kin.near_pairs[:, 0]])):,} sets that each stay on one side of the split, such as "
            f"{'; '.join(pair(*each) for each in examples)}."
        )
    if sides.leaked.any():
        yield (
            f"Left out {sides.leaked.sum():,} validation or test images that have a copy, a near-copy or their group "
            f"in an earlier part, such as {printable(kin.entries[int(sides.leaked.argmax())].path)}."
        )
    if sides.seen.any():
        yield f"Left out {sides.seen.sum():,} test images that the earlier run was trained on, or their like."
    if sides.repeated.any():
        yield f"{sides.repeated.sum():,} validation or test images repeat another, and count once."
    if len(conflicts := np.flatnonzero(labels != labels[kin.copies])):
        example = pair(kin.copies[conflicts[0]], conflicts[0])
        yield f"{len(set(kin.copies[conflicts])):,} images stand under more than one label, such as {example}."


def about_classes(classes: Sequence[str], labels: np.ndarray, sides: Sides) -> Iterator[str]:
    spellings = Counter(map(plain_spelling, classes))
    if alike := [name for name in classes if spellings[plain_spelling(name)] > 1]:
        yield f"These are separate classes, though they are spelled alike: {names(alike)}."
    if untested := set(range(len(classes))) - set(labels[sides.parts == TEST].tolist()):
        yield f"There is no test image of {names(classes[each] for each in untested)}."


def about_pixels(
    entries: Sequence[Entry], records: np.ndarray, rule: PixelRule, cached: int, most: int
) -> Iterator[str]:
    """Notes on scaling and lost detail. `cached` is the longest side in the cache, and `most` the longest allowed."""

    def some(marked: np.ndarray) -> str:
        return f"{marked.sum():,} images, such as {printable(entries[int(marked.argmax())].path)},"

    if rule.levels_for:
        yield (
            f"Images of more than 8 bits are scaled from black at {rule.black:.6g} to white at {rule.white:.6g}. "
            "The model stores these levels."
        )
        is_scaled = records["depth"] == (Depth.FLOATS if rule.levels_for == "floats" else Depth.WHOLE_NUMBERS)
        low, high = (records[end].clip(rule.black, rule.white) for end in ("low", "high"))
        is_faint = is_scaled & (255 * (high - low) < _FAINT * (rule.white - rule.black))
        if (is_faint := is_faint & (records["high"] > records["low"])).mean() > _SMALL_SHARE:
            yield f"{some(is_faint)} are nearly flat at those levels. If their brightness drifts, correct that first."
    if rule.pages > 1:
        yield f"Where a file has {rule.pages} grey pages, they are its colour channels."
    if records["has_unused_pages"].any():
        yield f"{some(records['has_unused_pages'])} have several pages or frames. Only the first is used."
    if records["has_unused_bands"].any():
        yield f"{some(records['has_unused_bands'])} have more than three bands. Only the first three are used."
    if records["is_transparent"].any():
        yield (
            f"{some(records['is_transparent'])} have a last channel that is taken for transparency. They are laid over "
            "white, or over black if they are white themselves. If it is a band such as infrared, save them without it."
        )
    if cached < most and (is_reduced := records["longest_side"] > cached).any():
        yield f"{some(is_reduced)} are larger than nearly all others, and are reduced to {cached} px for training."
