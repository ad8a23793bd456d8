"""Reading the layout of class folders, with or without train, val and test."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from archloom.errors import ArchloomError
from archloom.inference.images import find_images

Part = Literal["train", "validation", "test"]

_PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_EXPECTED = "Put the images in one folder for each class, such as cats/1.jpg and dogs/2.jpg."


class Entry(NamedTuple):
    path: str  # below the root
    label: str
    part: Part


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: list[Entry]
    notes: list[str]


def existing_folder(root: Path) -> Path:
    if not root.is_dir():
        problem = "is a file, not a folder" if root.exists() else "does not exist"
        raise ArchloomError(f"{root} {problem}. {_EXPECTED}")
    return root


def list_folder(root: Path) -> Listing:
    files = list(find_images(existing_folder(root)))
    if not files:
        raise ArchloomError(f"There are no images in {root}. {_EXPECTED}")
    depth = 0
    while len({parts[depth] for parts in files}) == 1 and all(len(parts) > depth + 2 for parts in files):
        depth += 1  # a folder that only wraps the others
    has_parts = _has_parts(root, [parts[depth:] for parts in files])
    entries, unused = [], defaultdict[str, int](int)
    for parts in files:
        part = _PART_NAMES.get(parts[depth].lower()) if has_parts else "train"
        below = parts[depth + has_parts :]
        if part is None or len(below) < 2:
            unused["/".join(parts[: min(depth + 1, len(parts) - 1)]) or "."] += 1
        else:
            entries.append(Entry("/".join(parts), unicodedata.normalize("NFC", printable(below[0])), part))
    if not entries:
        raise ArchloomError(f"The images in {root} have no labels. {_EXPECTED}")
    notes = [
        f"Left out {number} images in {printable(name)}: not in a class folder." for name, number in unused.items()
    ]
    return Listing(root, entries, notes)


def _has_parts(root: Path, files: list[tuple[str, ...]]) -> bool:
    """`train` and `test` can also be the names of classes; as parts, they hold folders."""
    folders = {parts[0] for parts in files if len(parts) > 1}
    parts_with_classes = {parts[0] for parts in files if len(parts) > 2 and parts[0].lower() in _PART_NAMES}
    others = {name for name in folders if name.lower() not in _PART_NAMES}
    if not others and not parts_with_classes and len({_PART_NAMES[name.lower()] for name in folders}) > 1:
        raise ArchloomError(
            f"The images in {root} have no labels. Inside {names(folders)}, add a folder for each class."
        )
    if others and len(parts_with_classes) == 1 and len(folders - others) == 1:
        raise ArchloomError(
            f"In {root}, {names(parts_with_classes)} could be a class or a part of the data, as it holds folders and "
            f"stands beside {names(others)}. Rename it if it is a class; otherwise move the others away."
        )
    return bool(parts_with_classes)


def printable(name: str) -> str:
    """A file name may hold bytes that are not text, which JSON cannot store."""
    return os.fsencode(name).decode(errors="backslashreplace")


def names(items: Iterable[str], most: int = 5) -> str:
    ordered = sorted(items)
    return ", ".join(map(repr, ordered[:most])) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
