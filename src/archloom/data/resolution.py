"""Resolving a layout: from files and tables to one label, part and group for each image.

Every labelling that the files allow is gathered. One that stands alone, or that the others agree with, is taken.
Otherwise the user is told what was found, and the setting that picks each.
"""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from archloom.data.annotations import Annotation
from archloom.data.file_names import mask_pattern
from archloom.data.folders import Folders, is_container
from archloom.data.labellings import Labelling, by_columns, by_folders, by_names
from archloom.data.layout import FOLDERS, IMAGE, NAMES, NONE, SUBFOLDERS, Layout
from archloom.data.listing import Entry, Listing, Part, class_name, part_named_in, printable
from archloom.data.tree import Tree
from archloom.errors import ArchloomError, names
from archloom.inference.files import Folder

EXPECTED = "Give one folder for each class, such as cats/1.jpg and dogs/2.jpg, or a CSV file of path and label."
FOR_TEXT = "For plain text, give --space recurrent, or train gdas-rnn."
_UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".mat")
_UNREAD_IMAGES = ("", ".dcm", ".nii", ".npy", ".dng", ".cr2", ".nef", ".arw", ".raw", ".jxl", ".exr", ".svg", ".fits")
_MOST_CONFLICTS = 0.05  # the share of images with several labels that can be put down to slips


def resolve(tree: Tree, tables: Sequence[Annotation], layout: Layout, unreadable: Mapping[str, str] = {}) -> Listing:
    """`unreadable` gives the reason for each table that could not be read."""
    if not (tree.images or tables):
        others = [f"{count} {kind or 'other'} files" for kind, count in tree.other_kinds().most_common(2)]
        found = f", only {' and '.join(others)}" * bool(others)
        raise ArchloomError(f"There are no images in {tree.root}{found}. {EXPECTED} {FOR_TEXT}")
    return _Resolution(tree, tables, layout, unreadable).listing()


def resolve_tables(
    root: Path, tables: Sequence[Annotation], layout: Layout, spans: Mapping[str, tuple[int, int]] = {}
) -> Listing:
    """For tables that were given by themselves, so that no other file has a say."""
    return with_spans(resolve(Tree.of(root, (), str.encode), tables, layout), spans)


def with_spans(listing: Listing, spans: Mapping[str, tuple[int, int]]) -> Listing:
    """For images in a pack. One that is not there is empty, and so reported as unreadable."""
    if not spans:
        return listing
    return replace(listing, entries=[entry._replace(span=spans.get(entry.path, (0, 0))) for entry in listing.entries])


class _Resolution:
    def __init__(self, tree: Tree, tables: Sequence[Annotation], layout: Layout, unreadable: Mapping[str, str]) -> None:
        self._tree, self._tables, self._layout, self._unreadable = tree, tables, layout, unreadable
        self._notes: list[str] = []

    @cached_property
    def _folders(self) -> Folders:
        return Folders(self._tree.images)

    def listing(self) -> Listing:
        chosen = self._asked_for(self._layout.labels) if self._layout.labels else self._evident()
        # A table may speak of files outside the tree, and only the folders of its own images count.
        places = Folders({_folder(path) for path in chosen.paths}) if chosen.columns else self._folders
        parts, groups = self._parts(chosen, places), self._groups(chosen, places)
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
        self._note_what_is_left(chosen, entries)
        return Listing(self._tree.root, entries, self._notes, chosen.origin)

    def _asked_for(self, setting: str) -> Labelling:
        if setting in (FOLDERS, SUBFOLDERS):
            found = [by_folders(self._tree, self._folders, setting)]
        elif setting == NAMES:
            found = list(filter(None, [by_names(self._tree, self._folders, is_asked_for=True)]))
        elif (file := setting.replace("\\", "/")) in self._unreadable:
            raise ArchloomError(self._unreadable[file])
        elif whole := [table for table in self._tables if table.name == file]:
            found = by_columns(whole, lambda table: table.columns.possible_labels())
        else:
            tables = [table for table in self._tables if file.rpartition(":")[0] in ("", table.name)]
            found = by_columns(tables, lambda table: list(filter(None, [table.columns.asked_labels()])))
        if len(found) > 1:
            raise self._ambiguity(found)
        if not (found and found[0].classes):
            raise ArchloomError(f"--labels {setting} finds no labels in {self._tree.root}. {self._choices()}")
        return found[0]

    def _evident(self) -> Labelling:
        columns = by_columns(self._tables, lambda table: table.columns.possible_labels())
        folders = by_folders(self._tree, self._folders)
        are_shelves = all(map(is_container, folders.classes))
        if len(folders.classes) > 1 and not are_shelves:
            agreeing = [each for each in columns if each.agrees_with(folders)]
            if columns and not agreeing:
                raise self._ambiguity([folders, *columns])
            return agreeing[0] if agreeing and self._doubt() else self._beyond_doubt(folders)
        if len(columns) == 1:
            return columns[0]
        if columns:
            raise self._ambiguity(columns)
        if self._unreadable:
            raise ArchloomError(next(iter(self._unreadable.values())))
        if named := by_names(self._tree, self._folders, is_asked_for=False):
            return self._beyond_doubt(named)
        if len(folders.classes) > 1:
            self._refuse_masks()
            raise ArchloomError(
                f"In {self._tree.root}, {names(folders.classes)} look like parts of a collection, and no table of "
                f"labels was found. {self._unread_tables()}If they are classes, give --labels folders."
            )
        if folders.classes and not are_shelves:  # enough to evaluate on
            return self._beyond_doubt(folders)
        advice = self._choices() if self._tables else self._unread_tables() + EXPECTED
        raise ArchloomError(f"The images in {self._tree.root} have no labels. {advice}")

    def _doubt(self) -> str | None:
        return self._folders.doubt() or mask_pattern(self._tree)

    def _beyond_doubt(self, found: Labelling) -> Labelling:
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

    def _unread_tables(self) -> str:
        files = [path for path in self._tree.others if path.lower().endswith(_UNREAD_TABLES)]
        return f"If the labels are in {names(files, 3)}, save that as CSV. " * bool(files)

    def _parts(self, chosen: Labelling, places: Folders) -> dict[str, Part]:
        """By path. A table's word goes before a folder's, and an image that is listed for training is no test."""
        parts: dict[str, Part] = {}
        are_classes = any(map(part_named_in, chosen.classes))
        if not chosen.columns or ("train" in places.parts.values() and not are_classes):
            given = {"/".join(folder): part for folder, part in places.parts.items() if part and part != "train"}
            parts = (
                {path: part for path in chosen.paths if (part := given.get(path.rpartition("/")[0]))} if given else {}
            )
        listed: dict[str, Part] = {}
        for table in self._tables:
            for path, said in zip(table.paths, table.parts(), strict=True):
                if said and listed.get(path) != "train":
                    listed[path] = said
        if self._layout.split not in (None, NONE) and not any(table.columns.split for table in self._tables):
            raise ArchloomError(f"No table of {self._tree.root} has the column {self._layout.split} for --split.")
        if set(listed.values()) - {"train"} and self._layout.split != NONE:
            columns = {f"the column {each.columns.split}" for each in self._tables if each.columns.split}
            lists = {each.name for each in self._tables if each.part and not chosen.columns}
            self._notes += [f"The parts come from {', '.join(sorted(columns or lists))}."] * bool(columns or lists)
        return parts | listed

    def _groups(self, chosen: Labelling, places: Folders) -> dict[str, str]:
        setting, groups = self._layout.group, dict[str, str]()
        for table in self._tables:
            groups |= dict(zip(table.paths, table.columns.groups() or (), strict=False))
        if columns := {table.columns.group or "" for table in self._tables} - {""}:
            self._notes.append(
                f"Images with the same {' or '.join(sorted(columns))} stay on one side of the split "
                f"({len(set(groups.values()) - {''}):,} groups)."
            )
            return groups
        if setting in (NONE, IMAGE):
            return {}
        if setting not in (None, FOLDERS, SUBFOLDERS):
            raise ArchloomError(
                f"No table of {self._tree.root} has the column {setting}. "
                "--group takes a column, folders, subfolders, none or image."
            )
        return self._groups_by_folder(chosen, places, setting)

    def _groups_by_folder(self, chosen: Labelling, places: Folders, setting: str | None) -> dict[str, str]:
        is_guess = setting is None and chosen.setting != SUBFOLDERS
        level = int(setting == SUBFOLDERS or is_guess)
        if is_guess and not places.have_groups():
            if found := places.subfolder_names():
                self._notes.append(
                    f"Subfolders such as {names(found, 3)} are pooled. If each is a clip, a patient or the like, give "
                    "--group subfolders; if they are the classes, give --labels subfolders."
                )
            return {}
        named = places.names_at(level)
        if not named:
            raise ArchloomError(f"The images of {self._tree.root} lie in no {setting} for --group.")
        self._notes.append(
            f"Each of {len(set(named.values())):,} folders such as {names(set(named.values()), 2)} "
            + ("looks like a clip or a patient, and " if is_guess else "")
            + "stays on one side of the split. To pool them, give --group none."
        )
        if is_guess:  # numbers may start again in each part
            training = {name for folder, name in named.items() if places.parts[folder] == "train"}
            if both := training & {name for folder, name in named.items() if places.parts[folder] == "test"}:
                self._notes.append(
                    f"Training and test images both have the subfolders {names(both, 3)}. If those are the same clips "
                    "or patients, the test flatters the model; give --group subfolders."
                )
            named = {folder: f"{places.parts[folder]}/{name}" for folder, name in named.items()}
        by_path = {"/".join(folder): name for folder, name in named.items()}
        return {path: by_path.get(path.rpartition("/")[0], "") for path in chosen.paths}

    def _of_rows(self, entries: list[Entry], chosen: Labelling) -> list[Entry]:
        """A repeated row counts once."""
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

    def _note_what_is_left(self, chosen: Labelling, entries: list[Entry]) -> None:
        tree, used = self._tree, {table.name: labels.column for table, labels in chosen.columns}
        if chosen.columns or len(entries) < sum(map(len, tree.images.values())):
            known = set(chosen.paths)
            left = Counter(posixpath.dirname(path) for path in tree.paths() if path not in known)
            if left:
                places = names((printable(name) or "." for name in left), 3)
                lack = (
                    "have no row in a table" if chosen.columns else "have no class, or lie beside train, val and test"
                )
                self._notes.append(f"Left out {left.total():,} images in {places}, which {lack}.")
        if not chosen.columns:
            used = {
                table.name: labels.column
                for each in by_columns(self._tables, lambda table: table.columns.possible_labels())
                if each.agrees_with(chosen)
                for table, labels in each.columns
            }
        if unused := {name for table in self._tables for name in table.columns.unused(used.get(table.name, ""))}:
            self._notes.append(
                f"Columns that are not used: {names(unused, 12)}. If images that share a value in one belong together, "
                "give --group COLUMN; if one marks the parts, give --split COLUMN."
            )
        if chosen.setting == FOLDERS:
            self._notes += self._empty_classes()
        self._notes += [f"Passed over a table. {reason}" for reason in self._unreadable.values()]
        self._notes += [self._unread_tables().strip()] * bool(self._unread_tables())
        if unread := {
            kind: count for kind, count in tree.other_kinds().items() if kind in _UNREAD_IMAGES and count > 2
        }:
            listed = " and ".join(f"{count:,} {kind or 'suffixless'} files" for kind, count in unread.items())
            self._notes.append(f"Passed over {listed}. If they are images, save them as PNG, TIFF or JPEG.")

    def _empty_classes(self) -> list[str]:
        """Folders and broken links that stand beside the classes and hold no image."""
        classes = {self._folders.path_of(folder) for folder in self._folders.names_at(0)}
        parents = {each[:-1] for each in classes}
        beside = {each for each in self._tree.empty if each and each[:-1] in parents} - classes
        return [f"There is no image in {class_name('/'.join(each))}, so it is not a class." for each in sorted(beside)]


def _folder(path: str) -> Folder:
    return tuple(path.split("/")[:-1])
