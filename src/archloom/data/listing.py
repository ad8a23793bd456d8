"""What every kind of data is read into: a list of image files with labels."""

import os
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from archloom.inference.files import ImageFile, Packed

type Part = Literal["train", "validation", "test"]

_FEWEST_OF_A_CLASS = 5

PARTS: tuple[Part, ...] = ("train", "validation", "test")
PART_NAMES: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Entry(NamedTuple):
    path: str  # below the root, or the image's name in a pack
    label: str
    part: Part
    group: str = ""  # images of one group stay on one side of a split
    span: tuple[int, int] | None = None  # start and length in a pack


@dataclass(frozen=True)
class Listing:
    root: Path  # a folder, or a pack
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)
    labels_from: str = ""  # such as "the names of the folders"

    def file(self, entry: Entry) -> ImageFile:
        return self.root / entry.path if entry.span is None else Packed(entry.path, self.root, *entry.span)

    def with_spans(self, spans: Mapping[str, tuple[int, int]]) -> Listing:
        """The listing with each image's place in a pack. A missing image is empty, and so reported as unreadable."""
        return replace(self, entries=[entry._replace(span=spans.get(entry.path, (0, 0))) for entry in self.entries])


def thinned(entries: Sequence[Entry], most: int) -> list[Entry]:
    """About `most` entries, with parts and classes in proportion but rare classes spared. Samples are nested."""
    alike = defaultdict(list)
    for at, entry in enumerate(entries):
        alike[entry.part, entry.label].append(at)
    fewest, kept = max(_FEWEST_OF_A_CLASS, most // len(alike) // 4), []
    for members in alike.values():
        members.sort(key=lambda at: zlib.crc32(os.fsencode(entries[at].path)))
        kept += members[: max(fewest, round(len(members) * most / len(entries)))]
    return [entries[at] for at in sorted(kept)]


def part_named_in(text: str) -> Part | None:
    """The part that the text names last, as in seg_train, trainLabels or data/test-00000.parquet."""
    words = [re.sub("(data)?(set|images)?$", "", word) for word in words_in(text)]
    return next((PART_NAMES[word] for word in reversed(words) if word in PART_NAMES), None)


def words_in(text: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]


def class_name(label: object) -> str:
    whole = int(label) if isinstance(label, float) and label.is_integer() else label
    return unicodedata.normalize("NFC", printable(os.fsdecode(whole) if isinstance(whole, bytes) else str(whole)))


def printable(name: str) -> str:
    """The name with bytes that are not text escaped, as JSON cannot store them."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
