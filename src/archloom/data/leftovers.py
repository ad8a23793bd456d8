"""Notes on whatever was found beside the labelled images and is not used, so that nothing is passed over in silence."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence

from archloom.data.annotations import Annotation
from archloom.data.labellings import Labelling, by_columns
from archloom.data.listing import class_name, printable
from archloom.data.tree import Tree
from archloom.errors import names

_UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".mat")
_UNREAD_IMAGES = ("", ".dcm", ".nii", ".npy", ".dng", ".cr2", ".nef", ".arw", ".raw", ".jxl", ".exr", ".svg", ".fits")


def leftovers(tree: Tree, tables: Sequence[Annotation], chosen: Labelling) -> Iterator[str]:
    if chosen.columns or len(chosen.paths) != tree.image_count:
        known = set(chosen.paths)
        if left := Counter(posixpath.dirname(path) for path in tree.paths() if path not in known):
            lack = "have no row in a table" if chosen.columns else "have no class, or lie beside train, val and test"
            places = names((printable(name) or "." for name in left), 3)
            yield f"Left out {left.total():,} images in {places}, which {lack}."
    yield from _unused_columns(tables, chosen)
    if chosen.folders:
        classes = {chosen.folders.path_of(folder) for folder in chosen.folders.names_at(0)}
        parents = {each[:-1] for each in classes}
        for folder in sorted({each for each in tree.empty if each and each[:-1] in parents} - classes):
            yield f"There is no image in {class_name('/'.join(folder))}, so it is not a class."
    yield from unread_tables(tree)
    if kinds := [(kind, count) for kind, count in tree.other_kinds().items() if kind in _UNREAD_IMAGES and count > 2]:
        listed = " and ".join(
            f"{count:,} {kind} files" if kind else f"{count:,} files without a suffix" for kind, count in kinds
        )
        yield f"Passed over {listed}. If they are images, save them as .png, .tif or .jpg."


def unread_tables(tree: Tree) -> list[str]:
    files = [path for path in tree.others if path.lower().endswith(_UNREAD_TABLES)]
    return [f"If the labels are in {names(files, 3)}, save that as CSV."] if files else []


def _unused_columns(tables: Sequence[Annotation], chosen: Labelling) -> Iterator[str]:
    used = chosen.columns or [
        column for each in by_columns(tables) if each.agrees_with(chosen) for column in each.columns
    ]
    labels = {table.name: each.column for table, each in used}
    if unused := {name for table in tables for name in table.columns.unused(labels.get(table.name, ""))}:
        yield (
            f"Columns that are not used: {names(unused, 12)}. If one holds the labels, groups or parts, name it with "
            "--labels, --group or --split."
        )
