"""The part and the group of each labelled image, from the tables about it and the folders that it lies in."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from archloom.data.annotations import Annotation
from archloom.data.columns import GROUP_WORDS, agree
from archloom.data.file_names import originals_in_names
from archloom.data.folders import Folders, is_container
from archloom.data.labellings import Labelling
from archloom.data.layout import FOLDERS, IMAGE, NONE, SUBFOLDERS, Layout
from archloom.data.listing import PART_NAMES, PARTS, Part, part_named_in
from archloom.errors import ArchloomError, names
from archloom.inference.files import Folder

_FEWEST_GROUPS, _FEWEST_NAMED_GROUPS = 5, 3  # in a typical class; the latter if they are called clip or the like


class Placement:
    def __init__(self, root: Path, chosen: Labelling, tables: Sequence[Annotation], layout: Layout) -> None:
        self._root, self._chosen, self._tables, self._layout = root, chosen, tables, layout
        by_name = defaultdict(list)
        for at, path in enumerate(chosen.paths):
            by_name[path.rpartition("/")[0]].append(at)
        self._members = {tuple(name.split("/")) if name else (): members for name, members in by_name.items()}
        self._folders = chosen.folders or Folders(self._members)
        self.notes: list[str] = []

    def _by_path[Value](self, by_folder: dict[Folder, Value]) -> dict[str, Value]:
        paths = self._chosen.paths
        return {paths[at]: value for folder, value in by_folder.items() for at in self._members.get(folder, ())}

    def parts(self) -> dict[str, Part]:
        """By path, the parts that tables and folders give; any other image is for training. Tables overrule folders."""
        setting, tables = self._layout.split, self._tables
        if setting not in (None, NONE) and not any(table.columns.split for table in tables):
            raise ArchloomError(f"No table of {self._root} has the column {setting} for --split.")
        labelling = {table.name for table, _ in self._chosen.columns}
        tables = [each for each in tables if each.columns.split or each.name in labelling or each.names_a_part]
        listed, both = dict[str, Part](), set[str]()
        for table in tables:
            for path, part in zip(table.paths, table.parts(), strict=True):
                if part and listed.setdefault(path, part) != part:
                    listed[path] = min(listed[path], part, key=PARTS.index)
                    both.add(path)
        if both and setting != NONE:
            self.notes.append(f"{len(both):,} images are listed for several parts, and count for the earliest.")
        if set(listed.values()) - {"train"} and setting != NONE:
            columns = {f"the column {each.columns.split}" for each in tables if each.columns.split}
            if origins := columns or {each.name for each in tables if each.part and each.name not in labelling}:
                self.notes.append(f"The parts come from {', '.join(sorted(origins)[:6])}.")
        return self._parts_by_folder() | listed

    def _parts_by_folder(self) -> dict[str, Part]:
        folders = self._folders
        # A table may be about one part alone, or about a class that is called train.
        are_parts = "train" in folders.parts.values() and not any(map(part_named_in, self._chosen.classes))
        if self._chosen.columns and not are_parts:
            return {}
        if not set(map(str.lower, folders.top_parts)) <= set(PART_NAMES) and self._layout.split != NONE:
            listed = ", ".join(f"{name!r} as {part}" for name, part in sorted(folders.top_parts.items()))
            self.notes.append(f"The folders are read as parts: {listed}.")
        return self._by_path({folder: part for folder, part in folders.parts.items() if part and part != "train"})

    def groups(self) -> dict[str, str]:
        """By path, the group of each image that has one: from a column, a subfolder or the name of its original."""
        setting, groups = self._layout.group, dict[str, str]()
        for table in self._tables:
            groups |= dict(zip(table.paths, table.columns.groups() or (), strict=False))
        if columns := {table.columns.group or "" for table in self._tables} - {""}:
            self._note_groups(f"Images with the same {' or '.join(sorted(columns))}", groups)
            return groups
        if setting in (NONE, IMAGE):
            return {}
        if setting not in (None, SUBFOLDERS):
            raise ArchloomError(
                f"No table of {self._root} has the column {setting}. --group takes a column, subfolders, none or image."
            )
        if not (groups := self._groups_by_folder(is_asked_for=setting == SUBFOLDERS)):
            groups = originals_in_names(self._chosen.paths)
            if len(set(groups.values())) < len(groups):
                self._note_groups("Files that are named after the same original", groups)
        return groups

    def _note_groups(self, subject: str, groups: dict[str, str]) -> None:
        self.notes.append(f"{subject} stay on one side of the split ({len(set(groups.values()) - {''}):,} groups).")

    def _groups_by_folder(self, is_asked_for: bool) -> dict[str, str]:
        named, parts = self._folders_within_classes(), self._folders.parts
        found = set(named.values())
        if is_asked_for and not found:
            raise ArchloomError(f"The images of {self._root} lie in no subfolders for --group.")
        if not (is_asked_for or self._look_like_groups(named)):
            if found:
                classes = "; if they are the classes, give --labels subfolders" * (self._chosen.setting == FOLDERS)
                self.notes.append(
                    f"Subfolders such as {names(found, 3)} are pooled. If each is a clip, a patient or the like, give "
                    f"--group subfolders{classes}."
                )
            return {}
        guess = "" if is_asked_for else ", which look like clips or patients,"
        self._note_groups(f"The images in each of the folders {names(found, 2)}{guess}", self._by_path(named))
        training, tests = ({name for at, name in named.items() if parts[at] == part} for part in ("train", "test"))
        if tests and tests <= training and not is_asked_for:  # the numbers may start again in each part
            self.notes.append(
                f"Training and test images both have the subfolders {names(tests, 3)}. If those are the same clips "
                "or patients, the test flatters the model; give --group subfolders."
            )
            named = {at: name if parts[at] == "train" else f"{parts[at]}/{name}" for at, name in named.items()}
        return self._by_path(named)

    def _labels_in(self, folder: Folder) -> set[str]:
        return {self._chosen.labels[at] for at in self._members.get(folder, ())} - {""}

    def _folders_within_classes(self) -> dict[Folder, str]:
        """The names at the highest level of folders that are neither classes nor mere containers."""
        for level in range(max(map(len, self._folders.below.values()), default=0)):
            named = {at: name for at, name in self._folders.names_at(level).items() if not is_container(name)}
            pairs = [(name, label) for at, name in named.items() for label in self._labels_in(at)]
            if len(set(named.values())) > 1 and pairs and not agree(*zip(*pairs, strict=True)):
                return named
        return {}

    def _look_like_groups(self, named: dict[Folder, str]) -> bool:
        """Whether the classes are divided into several numbered folders, as clips and patients are."""
        found, by_class = set(named.values()), defaultdict(set)
        if 2 * sum(bool(re.search(r"\d", name)) for name in found) <= len(found):
            return False
        for folder, name in named.items():
            for label in self._labels_in(folder):
                by_class[label].add(name)
        are_named = any(word in name.lower() for name in found for word in GROUP_WORDS)
        return statistics.median(map(len, by_class.values())) >= (_FEWEST_NAMED_GROUPS if are_named else _FEWEST_GROUPS)
