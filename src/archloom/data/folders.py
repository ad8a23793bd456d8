"""What the names of folders say about the images in them: their part, their class and their group."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from archloom.data.listing import PART_NAMES, Part, class_name, part_named_in
from archloom.errors import names
from archloom.inference.files import Folder

# A folder that only holds files, such as images_part_2 or batch0.
_CONTAINER = r"(image|img|jpe?g|png|data|dataset|files|upload|part|batch|shard|chunk|folder)s?"


def is_container(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", name.lower())
    return bool(words) and all(re.fullmatch(_CONTAINER, word) for word in words[-2:])


class Folders:
    def __init__(self, folders: Iterable[Folder], are_classes: bool = False) -> None:
        """`folders` are those that hold images. A folder that only wraps all the others is skipped.

        With `are_classes`, a lone `train` beside other folders is a class.
        """
        listed = list(folders)
        self._depth = 0
        while len({each[: self._depth + 1] for each in listed}) == 1 and min(map(len, listed)) > self._depth + 1:
            self._depth += 1
        self._inner = {folder: folder[self._depth :] for folder in listed}
        self._tops = {inner[0] for inner in self._inner.values() if inner}
        self._nesting = {inner[0] for inner in self._inner.values() if len(inner) > 1}
        self.top_parts = self._parts_at_the_top()
        if are_classes and len(self.top_parts) == 1 < len(self._tops):
            self.top_parts = {}
        self.parts: dict[Folder, Part | None] = {}  # None for a folder that stands beside the parts
        self.below: dict[Folder, Folder] = {}  # from the class folder down
        self._place()

    def _parts_at_the_top(self) -> dict[str, Part]:
        """The top folders that are parts. `train` and `test` are classes, unless they hold folders or stand alone."""
        named = {name: part for name in self._tops if (part := part_named_in(name))}
        if len(set(named.values())) < 2:  # one alone must be plain, or a train_station would be a part
            named = {name: part for name, part in named.items() if name.lower() in PART_NAMES}
        stand_alone = len(named) == len(self._tops) > 1 or len({*named.values()}) == 3
        return named if stand_alone or self._nesting & set(named) else {}

    def _place(self) -> None:
        seconds = {inner[1].lower() if len(inner) > 1 else "" for inner in self._inner.values()}
        is_class_then_part = len(self._tops) > 1 and len(seconds) > 1 and seconds <= set(PART_NAMES)
        is_class_then_part &= all(len(inner) == 2 for inner in self._inner.values())
        children = defaultdict(set)
        for inner in self._inner.values():
            children[inner[:1]].add(inner[1:2])
        for folder, inner in self._inner.items():
            if self.top_parts:
                is_wrapped = len(children[inner[:1]]) == 1 and len(inner) > 2
                is_wrapped = is_wrapped and bool(part_named_in(inner[1]) or is_container(inner[1]))
                self.parts[folder] = self.top_parts.get(inner[0]) if inner else None
                self.below[folder] = inner[1 + is_wrapped :]
            elif is_class_then_part:
                self.parts[folder], self.below[folder] = PART_NAMES[inner[1].lower()], inner[:1]
            else:
                self.parts[folder], self.below[folder] = "train", inner

    def names_at(self, level: int) -> dict[Folder, str]:
        """By folder, its name at this level, where 0 is that of the classes. Folders beside the parts are left out."""
        return {
            folder: class_name(below[level])
            for folder, below in self.below.items()
            if len(below) > level and self.parts[folder]
        }

    def path_of(self, folder: Folder, level: int = 0) -> Folder:
        return folder[: len(folder) - len(self.below[folder]) + level + 1] if self.below[folder] else folder

    def doubt(self) -> str | None:
        """Why the folders might not be classes, with the setting that applies if they are not."""
        top, others = self.top_parts, self._tops - set(self.top_parts)
        if len(top) == 1 and others:
            cure = f"If it is a part, rename {min(others)} to val or test, or give --ignore {min(others)}"
            return f"{names(top)} could be a class or a part of the data, beside {names(others)}. {cure}"
        if not top:
            deep = [inner for inner in self._inner.values() if len(inner) > 2 and inner[1].lower() in PART_NAMES]
            if deep:
                return f"{names({inner[0] for inner in deep})} holds parts of the data. Give that folder as the data"
            if tests := {name for name in self._tops if PART_NAMES.get(name.lower(), "train") != "train"}:
                return f"{names(tests)} could be a class or images without labels. Give --ignore {min(tests)}"
        return self._nested_in_itself() or self._classes_one_level_down()

    def _nested_in_itself(self) -> str | None:
        classes, within = self.names_at(0), defaultdict[tuple[str, Folder], set[str]](set)
        for folder, name in classes.items():
            within[name, self.path_of(folder)].update(self.below[folder][1:])
        known = set(classes.values())
        for (name, path), inner in within.items():
            if len(again := (inner & known) - {name}) >= max(2, len(known) / 2):
                return f"{name!r} holds {names(again)} once more. Give --ignore ./{'/'.join(path)}"
        return None

    def _classes_one_level_down(self) -> str | None:
        """The doubt that the subfolders are the classes, as when each patient has a folder for each finding."""
        classes = self.names_at(0)
        nested = {(classes[folder], name) for folder, name in self.names_at(1).items()}
        uses, outer = Counter(name for _, name in nested), set(classes.values())
        recur = len(uses) > 1 and 2 * min(uses.values()) > len(outer) and not any(map(is_container, uses))
        if recur and len(outer) > len(uses) and all(re.search(r"\d", name) for name in outer):
            return f"each of {names(outer, 3)} holds {names(uses)}. If those are the classes, give --labels subfolders"
        return None
