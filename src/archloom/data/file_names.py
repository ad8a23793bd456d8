"""What the names of image files say: a class, or that a file is another's mask."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from archloom.data.listing import PART_NAMES, class_name
from archloom.data.tree import Tree

_CAMERA_WORDS = """at burst capture copy dji download dsc dscf dscn fb frame gopr image images img mvimg p pano photo
pic picture pxl scan screen screenshot shot snapshot unnamed untitled vid video wa whatsapp"""
_NO_CLASS = {*PART_NAMES, *_CAMERA_WORDS.split()}
_MASK = r"(masks?|seg|segs|segmentations?|trimaps?|annotations?|gt|ground_?truth|labels?|mattes?)"
_FEWEST_OF_A_CLASS = 3


def classes_in_names(paths: Iterable[str], by_number: bool) -> dict[str, str]:
    """Each path's class: the words that not all names share, as in cat.12.jpg, or with `by_number` the first number."""
    stems = {path: path.rpartition("/")[2].rpartition(".")[0] for path in paths}
    worded = {path: words for path, stem in stems.items() if (words := _words(stem))}
    shared = set.intersection(*map(set, worded.values())) if worded else set()
    found = {path: "_".join(word for word in words if word not in shared) for path, words in worded.items()}
    if by_number and not any(found.values()):
        found = {path: number[0] for path, stem in stems.items() if (number := re.search(r"\d+", stem))}
    return {path: class_name(label) for path, label in found.items() if label}


def believable_classes(labels: Sequence[str]) -> set[str]:
    """The labels with several images, if there are two or more and they cover nearly all. The rest are stray files."""
    counts = {label: count for label, count in Counter(labels).items() if label and count >= _FEWEST_OF_A_CLASS}
    return set(counts) if len(counts) > 1 and sum(counts.values()) >= 0.9 * len(labels) else set()


def originals_in_names(paths: Iterable[str]) -> dict[str, str]:
    """By path, the original of each augmented copy that is named after it, as cat_jpg.rf.3f2a….jpg is."""
    matches = (re.search(r"([^/]+)\.rf\.[0-9a-f]{32}\.", path) for path in paths if ".rf." in path)
    return {each.string: each[1] for each in matches if each}


def _words(stem: str) -> list[str]:
    pieces = [piece for piece in re.split(r"[\W_]+", stem) if not re.fullmatch(r"(?=.*\d)[0-9a-f]{8,}", piece)]
    return [word for piece in pieces for word in re.findall(r"[^\d]+", piece) if word.lower() not in _NO_CLASS]


def mask_pattern(tree: Tree) -> str | None:
    """A pattern for the files that are named as masks and have a namesake that is not, if there are many.

    Classes such as mask and nomask do not count, as both carry the word.
    """
    in_a_name = re.compile(rf"(?i)[-_. ]{_MASK}(?=[-_]?\d*$)")
    holders = {name for folder in tree.images for name in folder if re.search(rf"(?i)(^|[-_. ]){_MASK}$", name)}
    if not (holders or any(re.search(_MASK, "/".join(files).lower()) for files in tree.images.values())):
        return None
    marked, plain = defaultdict[str, list[str]](list), set[str]()
    for folder, files in tree.images.items():
        holder = min(holders.intersection(folder), default=None)
        for stem in (name.rpartition(".")[0] for name in files):
            if found := in_a_name.search(stem):
                marked[holder or f"*{found[0]}*"].append(stem[: found.start()])
            elif holder:
                marked[holder].append(stem)
            elif not any("mask" in name.lower() for name in folder[-1:]):
                plain.add(stem)
    for pattern, stems in marked.items():
        if 2 * sum(stem in plain for stem in stems) > len(stems) >= _FEWEST_OF_A_CLASS:
            return pattern
    return None
