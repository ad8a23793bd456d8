"""Resolving a layout: from files and tables to one label, part and group for each image.

Every labelling that the files allow is gathered. One that stands alone, or that the others agree with, is taken.
Otherwise the user is told what was found, and the setting that picks each.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from archloom.data.annotations import Annotation, tables_in
from archloom.data.columns import Columns
from archloom.data.file_names import mask_pattern
from archloom.data.folders import Folders, is_container
from archloom.data.labellings import Labelling, by_columns, by_folders, by_names
from archloom.data.layout import FOLDERS, NAMES, NONE, SUBFOLDERS, Layout
from archloom.data.leftovers import leftovers, unread_tables
from archloom.data.listing import Entry, Listing, printable
from archloom.data.placement import Placement
from archloom.data.table import Table
from archloom.data.tree import Tree
from archloom.errors import ArchloomError, names

EXPECTED = "Give one folder for each class, such as cats/1.jpg and dogs/2.jpg, or a CSV file of path and label."
FOR_TEXT = "For plain text, give --space recurrent, or train gdas-rnn."
_MOST_CONFLICTS = 0.05  # the share of images with several labels that can be put down to slips


def resolve_tree(tree: Tree, layout: Layout, known: Mapping[str, Table] = {}) -> Listing:
    """The listing of a folder or an archive. `known` are the tables in it that have been read already."""
    return _Resolution(tree, layout, *tables_in(tree, layout, known)).listing()


def resolve_tables(root: Path, tables: Sequence[Annotation], layout: Layout) -> Listing:
    """The listing of tables that were given by themselves, so that no other file has a say."""
    return _Resolution(Tree(root), layout, tables, {}).listing()


class _Resolution:
    def __init__(self, tree: Tree, layout: Layout, tables: Sequence[Annotation], unreadable: Mapping[str, str]) -> None:
        """`unreadable` gives the reason for each table that could not be read."""
        if not (tree.images or tables):
            others = [f"{count} {kind or 'other'} files" for kind, count in tree.other_kinds().most_common(2)]
            found = f", only {' and '.join(others)}" * bool(others)
            raise ArchloomError(f"There are no images in {tree.root}{found}. {EXPECTED} {FOR_TEXT}")
        self._tree, self._tables, self._layout, self._unreadable = tree, tables, layout, unreadable
        self._folders = Folders(tree.images, are_classes=layout.labels == FOLDERS)
        self._notes: list[str] = []

    def listing(self) -> Listing:
        chosen = self._asked_for(self._layout.labels) if self._layout.labels else self._evident()
        placement = Placement(self._tree.root, chosen, self._tables, self._layout)
        parts, groups, self._notes = placement.parts(), placement.groups(), placement.notes
        for table, labels in chosen.columns:
            table.columns.check(labels)
            for at in (at for at, label in enumerate(labels.values) if not label and "," not in labels.column):
                if parts.get(table.paths[at]) != "test":
                    raise table.columns.table.row(at).refusal("the label is missing; only test images may lack one")
        rows = zip(chosen.paths, chosen.labels, strict=True)
        entries = [Entry(path, label, parts.get(path, "train"), groups.get(path, "")) for path, label in rows if label]
        if chosen.columns:
            entries = self._of_rows(entries, chosen)
        if self._layout.split == NONE:
            entries = [entry._replace(part="train") for entry in entries]
        self._notes += leftovers(self._tree, self._tables, chosen)
        self._notes += [f"Passed over a table. {reason}" for reason in self._unreadable.values()]
        return Listing(self._tree.root, entries, self._notes, chosen.origin)

    def _asked_for(self, setting: str) -> Labelling:
        if setting in (FOLDERS, SUBFOLDERS):
            found = [by_folders(self._tree, self._folders, setting)]
        elif setting == NAMES:
            found = [by_names(self._tree, self._folders, is_asked_for=True)]
        elif (file := setting.replace("\\", "/")) in self._unreadable:
            raise ArchloomError(self._unreadable[file])
        elif whole := [table for table in self._tables if table.name == file]:
            found = by_columns(whole)
        else:
            tables = [table for table in self._tables if file.rpartition(":")[0] in ("", table.name)]
            found = by_columns(tables, Columns.asked_labels)
        if len(found) > 1:
            raise self._ambiguity(found)
        if not (found and found[0].classes):
            raise ArchloomError(f"--labels {setting} finds no labels in {self._tree.root}. {self._choices()}")
        return found[0]

    def _evident(self) -> Labelling:
        """The labelling to take when --labels is not given. Refuses if the files allow several or none."""
        columns = by_columns(self._tables)
        folders = by_folders(self._tree, self._folders)
        are_containers = all(map(is_container, folders.classes))
        if len(folders.classes) > 1 and not are_containers:
            return self._with_class_folders(folders, columns)
        if len(columns) == 1 and columns[0].is_sure:
            return columns[0]
        if self._unreadable and not columns:
            raise ArchloomError(next(iter(self._unreadable.values())))
        named = by_names(self._tree, self._folders, is_asked_for=False)
        if named.paths and (not columns or any(each.agrees_with(named) for each in columns)):
            return self._beyond_doubt(named)
        if len(found := [*columns, named] if named.paths else columns) > 1:
            raise self._ambiguity(found)
        if found:
            return found[0]
        if len(folders.classes) > 1:
            self._refuse_masks()
            problem = f"{names(folders.classes)} look like parts of a collection, and no table of labels was found."
            cures = [*unread_tables(self._tree), "If they are classes, give --labels folders."]
            raise ArchloomError(f"In {self._tree.root}, {problem} {' '.join(cures)}")
        if folders.classes and not are_containers:  # enough to evaluate on
            return self._beyond_doubt(folders)
        advice = self._choices() if self._tables else " ".join([*unread_tables(self._tree), EXPECTED])
        raise ArchloomError(f"The images in {self._tree.root} have no labels. {advice}")

    def _with_class_folders(self, folders: Labelling, columns: list[Labelling]) -> Labelling:
        if agreeing := next((each for each in columns if each.agrees_with(folders)), None):
            if self._folders.doubt() or mask_pattern(self._tree):
                return agreeing
            return folders.extended_by(agreeing) if agreeing.is_sure else folders
        # Folders with plain words for names go before a column that merely could hold classes.
        are_numbered = all(re.search(r"\d|[_ -][a-zA-Z]$", name) for name in folders.classes)
        if rivals := [each for each in columns if (each.is_sure or are_numbered) and not each.is_all_different]:
            raise self._ambiguity([folders, *rivals])
        return self._beyond_doubt(folders)

    def _beyond_doubt(self, found: Labelling) -> Labelling:
        """The labelling itself, unless it seems to include masks or the folders may not be classes."""
        self._refuse_masks(found.setting)
        if found.setting == FOLDERS and (doubt := self._folders.doubt()):
            raise ArchloomError(f"In {self._tree.root}, {doubt}. To read the folders as they are: --labels folders.")
        return found

    def _refuse_masks(self, setting: str = FOLDERS) -> None:
        if masks := mask_pattern(self._tree):
            raise ArchloomError(
                f"In {self._tree.root}, {masks!r} looks like masks of the other images. Give --ignore {masks!r}. "
                f"To train on them too: --labels {setting}."
            )

    def _ambiguity(self, found: Sequence[Labelling]) -> ArchloomError:
        listed = "; or ".join(each.describe() for each in found)
        return ArchloomError(f"The labels of {self._tree.root} could be {listed}. Give that setting for one.")

    def _choices(self) -> str:
        columns = {name for table in self._tables for name in table.columns.table.columns}
        tables = f"; {names(table.name for table in self._tables)} has the columns {names(columns, 12)}"
        return f"--labels takes folders, subfolders, names, a table or a column{tables * bool(columns)}."

    def _of_rows(self, entries: list[Entry], chosen: Labelling) -> list[Entry]:
        """The entries without repeated rows and hidden test labels. Refuses if many images have several labels."""
        hidden = {entry.label for entry in entries if entry.part == "test"} == {"-1"}
        entries = list(dict.fromkeys(entry for entry in entries if not (hidden and entry.part == "test")))
        uses = Counter(entry.path for entry in entries)
        if len(entries) - len(uses) > max(3, _MOST_CONFLICTS * len(uses)):
            path = uses.most_common(1)[0][0]
            raise ArchloomError(
                f"In {self._tree.root}, images such as {printable(path)} have several labels "
                f"({names(entry.label for entry in entries if entry.path == path)}). archloom learns one."
            )
        listed = chosen.paths if self._tree.images else (path for table in self._tables for path in table.paths)
        if (images := len(set(listed))) > len(uses):
            self._notes.append(f"Left out {images - len(uses):,} images whose row has no label.")
        return entries
