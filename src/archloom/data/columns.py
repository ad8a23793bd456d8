"""What the columns of a table are for: by their names where those are usual, and otherwise by what they hold."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from archloom.data.layout import IMAGE, NONE, SUBFOLDERS, Layout
from archloom.data.listing import PART_NAMES, Part
from archloom.data.table import Table
from archloom.errors import ArchloomError, names
from archloom.tables import as_number, column_name, refuse_respellings

# From the surest name to the least sure.
_LABELS = (
    "label",
    "labels|fine_label|class|class_?name|category|target",
    r"dx|diagnosis|choice|species|breed|level|grade|tags?|(\w+_)?(label|class|category)(_?(id|name|index|idx))?",
    r"(defect|disease|condition|finding|emotion)(_?(type|name))?",
)
# From the widest kind of group to the narrowest.
GROUP_WORDS = (
    "group", "patient", "subject", "participant", "person", "specimen", "animal", "case", "lesion", "study", "exam",
    "slide", "scan", "series", "video", "clip", "sequence", "track", "scene",
)  # fmt: skip
_NO_GROUP = ("na", "n/a", "none", "null", "unknown", "-", "?")
_SPLITS = ("split", "part", "set", "subset")
_FLAGS: dict[str, tuple[Part, Part]] = {  # the part where it is false, and where it is true
    **dict.fromkeys(("is_train", "is_training", "is_training_image"), ("test", "train")),
    **dict.fromkeys(("is_val", "is_valid", "is_validation"), ("train", "validation")),
    "is_test": ("train", "test"),
}
_TRUTHS = {"0": False, "0.0": False, "false": False, "no": False, "1": True, "1.0": True, "true": True, "yes": True}
_NO_LABELS = r"(\w+_)?(width|height|size|bytes|channels|format|licen[cs]e|author|source|url|date|time|fold|annotator)"
_MOST_CLASSES_OF_NUMBERS = 20  # more different numbers, not all of them whole, are measurements


@dataclass(frozen=True)
class Labels:
    """One way to read a label for each row."""

    column: str  # or several with commas between them, if they are one-hot
    values: list[str]  # empty where the label is missing
    is_sure: bool


class Columns:
    def __init__(self, table: Table, taken: Collection[str], layout: Layout) -> None:
        """`taken` are the columns that hold or name the images."""
        self.table, self._layout = table, layout
        self._free = {name: cells for name, cells in table.columns.items() if name not in taken}
        self._asked = column_name((layout.labels or "").rpartition(":")[2]).split(",")

    @cached_property
    def split(self) -> str | None:
        if self._layout.split is not None:
            return name if (name := column_name(self._layout.split)) in self._free else None
        found = [name for name in self._free if name not in self._asked and self._looks_like_a_split(name)]
        if "split" not in found and len({tuple(self._parts_by(name)) for name in found}) > 1:
            raise ArchloomError(f"In {self.table.name}, {names(found)} could each be the split. Give --split COLUMN.")
        return "split" if "split" in found else next(iter(found), None)

    def parts(self) -> list[Part] | None:
        return None if self.split is None else self._parts_by(self.split)

    @cached_property
    def group(self) -> str | None:
        if self._layout.group is not None:
            name = column_name(self._layout.group)
            return name if name in self._free and name not in (NONE, IMAGE, SUBFOLDERS) else None
        for word in GROUP_WORDS:
            for name in self._free:
                is_named_so = re.fullmatch(rf"{word}_?(id|uid|no|nr|num|number|name|code)?", name)
                is_free = name not in self._asked and name not in self._one_hot_columns
                if is_named_so and is_free and (name == "group" or not self._is_the_label(name)):
                    return name
        return None

    def groups(self) -> list[str] | None:
        if self.group is None:
            return None
        return self._spelled_one_way(["" if cell.lower() in _NO_GROUP else cell for cell in self._free[self.group]])

    def unused(self, label: str) -> list[str]:
        """The columns without a role in which some images share a value, so that they might be groups or a split."""
        left = set(self._free) - {self.split, self.group, *label.split(",")}
        return [name for name in left if len(set(self._free[name])) < len(self.table)]

    def asked_labels(self) -> list[Labels]:
        """The labels that --labels names, or an empty list if the table lacks those columns."""
        if not set(self._asked) <= set(self._free):
            return []
        first, *others = self._asked
        return [self._one_hot(self._asked) if others else Labels(first, self._free[first], True)]

    def possible_labels(self) -> list[Labels]:
        free = [name for name in self._free if name not in (self.split, self.group, *self._one_hot_columns)]
        for pattern in _LABELS:
            if named := [name for name in free if re.fullmatch(pattern, name)]:
                found = [Labels(name, self._free[name], True) for name in named]
                if not all(agree(each.values, found[0].values) for each in found[1:]):
                    return [Labels(each.column, each.values, False) for each in found]
                return [min(found, key=lambda each: each.values[0].isdigit())]  # names are better than numbers
        if self._one_hot_columns:
            return [self._one_hot(self._one_hot_columns)]
        is_alone = len(self.table.columns) == 2
        return [Labels(name, self._free[name], False) for name in free if is_alone or self._could_be_classes(name)]

    def check(self, labels: Labels) -> None:
        """Refuses labels that are probably not one class an image, unless the user has named their column."""
        distinct = set(self._spelled_one_way(labels.values)) - {""}
        if self.asked_labels():
            return
        cure = f"If each value is a class of its own, give --labels {labels.column}"
        if several := _several_in_one(distinct):
            problem = f"{several!r} looks like several labels, and archloom learns one for each image"
            raise self.table.row(labels.values.index(several)).refusal(f"{problem}. {cure}")
        numbers = [number for number in map(as_number, distinct) if number is not None]
        if len(numbers) == len(distinct) > _MOST_CLASSES_OF_NUMBERS and any(number % 1 for number in numbers):
            raise ArchloomError(f"In {self.table.name}, {labels.column} holds measurements, not classes. {cure}.")

    def _looks_like_a_split(self, name: str) -> bool:
        counts = Counter(cell.lower() for cell in self._free[name])
        if name in _FLAGS:
            return set(counts) <= set(_TRUTHS)
        are_parts = sum(counts[part] for part in PART_NAMES) / len(self.table)
        return name == "split" or (are_parts > 0.5 and (name in _SPLITS or not is_label_name(name)))

    def _parts_by(self, name: str) -> list[Part]:
        known = {text: _FLAGS[name][truth] for text, truth in _TRUTHS.items()} if name in _FLAGS else PART_NAMES
        cells = self._free[name]
        if (at := next((at for at, cell in enumerate(cells) if cell.lower() not in known), None)) is not None:
            problem = f"the {name} is {cells[at]!r}, not train, val or test. Correct it, or give --split none"
            raise self.table.row(at).refusal(problem)
        return [known[cell.lower()] for cell in cells]

    def _is_the_label(self, name: str) -> bool:
        """Whether the column divides the images as a label column does, as when each person is a class."""
        labels = [cells for other, cells in self._free.items() if is_label_name(other)]
        return any(agree(self._free[name], cells) for cells in labels)

    def _could_be_classes(self, name: str) -> bool:
        return not re.fullmatch(_NO_LABELS, name) and 1 < len(set(self._free[name])) <= max(2, len(self.table) // 2)

    @cached_property
    def _one_hot_columns(self) -> list[str]:
        """The columns of 0 and 1, if nearly every row has a single 1 among them."""
        binary = [name for name, cells in self._free.items() if all(cell.lower() in _TRUTHS for cell in set(cells))]
        binary = [name for name in binary if name not in _FLAGS]
        return binary if len(binary) > 1 and self._ones(binary).count(1) > 0.95 * len(self.table) else []

    def _ones(self, columns: Sequence[str]) -> list[int]:
        rows = zip(*(self._free[name] for name in columns), strict=True)
        return [sum(_TRUTHS.get(cell.lower(), False) for cell in row) for row in rows]

    def _one_hot(self, columns: Sequence[str]) -> Labels:
        if (most := max(ones := self._ones(columns))) > 1:
            problem = f"several of {names(columns)} are 1, and archloom learns one label for each image"
            raise self.table.row(ones.index(most)).refusal(f"{problem}. Give one of them as --labels COLUMN")
        values = [""] * len(self.table)
        for name in columns:
            for at, cell in enumerate(self._free[name]):
                if _TRUTHS.get(cell.lower()):
                    values[at] = self.table.headings.get(name, name)
        return Labels(",".join(columns), values, True)

    def _spelled_one_way(self, cells: list[str]) -> list[str]:
        places = {cell: at for at, cell in enumerate(cells)}
        refuse_respellings({cell: self.table.row(at) for cell, at in places.items()})
        return cells


def is_label_name(column: str) -> bool:
    return bool(re.fullmatch("|".join(_LABELS), column))


def agree(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two lists of labels differ only in what they call the classes."""
    pairs = {pair for pair in zip(one, other, strict=True) if all(pair)}
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def _several_in_one(labels: Collection[str]) -> str | None:
    """A label that looks like several: it is made of other labels, or of listed pieces that recur in others."""
    listed = {label: set(re.split(r"\s*[|;,+]\s*", label.strip("[] "))) for label in labels}
    uses = Counter(piece for pieces in listed.values() for piece in pieces)
    for label in sorted(labels):
        words = set(label.split())
        is_listed = len(listed[label]) > 1 and all(uses[piece] > 1 for piece in listed[label])
        if is_listed or (len(words) > 1 and all(word in labels for word in words)):
            return label
    return None
