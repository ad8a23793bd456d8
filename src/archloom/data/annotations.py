"""A table together with the image that each of its rows is about."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archloom.data.columns import Columns, is_label_name
from archloom.data.layout import Layout
from archloom.data.listing import Part, part_named_in, words_in
from archloom.data.table import TABLE_SUFFIXES, Table, read_table
from archloom.data.tree import Tree, as_posix, shared_folders
from archloom.errors import ArchloomError, names
from archloom.inference.files import is_image_name

_PATHS = r"(file|image|img)_?(name|path)?|path"
_IDS = r"1|(.*[_ ])?(id|uid|name|path|file|image|img)|(image|img|file)(id|name|path)"
_LISTS = r"(list|split|set|image|file|id|label|annotation|metadata|data|classe|gt)s?"
_TRIED_ROWS = 200
_MOST_TABLES_IN_A_FOLDER = 30  # more are notes on single images


@dataclass(frozen=True)
class Annotation:
    name: str  # as --labels takes it
    columns: Columns
    paths: list[str]
    part: Part | None = None  # of all its rows, by the table's name

    @property
    def names_a_part(self) -> bool:
        """Whether the table's name says only which part it lists: test_list.txt does, test_duplicates.txt does not."""
        words = words_in(posixpath.splitext(posixpath.basename(self.name))[0])
        return all(part_named_in(word) or re.fullmatch(_LISTS, word) for word in words)

    def parts(self) -> Sequence[Part | None]:
        return self.columns.parts() or [self.part] * len(self.paths)


def tables_in(tree: Tree, layout: Layout, known: Mapping[str, Table]) -> tuple[list[Annotation], dict[str, str]]:
    """The tables that are about the tree's images, and by path, why any other could not be read.

    `known` are tables that have been read already.
    """
    files = [path for path in tree.others if path.lower().endswith(TABLE_SUFFIXES) and "submission" not in path.lower()]
    crowds = Counter((posixpath.dirname(path), posixpath.splitext(path)[1]) for path in files)
    found, unreadable = [], {}
    for path in [*files, *known]:
        if crowds[posixpath.dirname(path), posixpath.splitext(path)[1]] > _MOST_TABLES_IN_A_FOLDER:
            continue
        table = None
        try:
            table = known[path] if path in known else read_table(tree.root / path, tree.read(path), tree.find)
            column = _path_column(table, partial(tree.find, table=path))
            if column and not _lists_classes(table, column, tree):
                parts = {part_named_in(word) for word in words_in(path)} - {None}
                paths, part = _located(table, column, tree, path), parts.pop() if len(parts) == 1 else None
                found.append(Annotation(path, Columns(table, [column], layout), paths, part))
        except (ArchloomError, OSError) as error:
            if table and not layout.labels and any(map(is_label_name, table.columns)):
                raise
            if table or path.lower().endswith((".csv", ".tsv", ".jsonl")):  # others are more often prose or settings
                unreadable[path] = str(error)
    return found, unreadable


def table_of_files(name: str, table: Table, root: Path, layout: Layout, tree: Callable[[], Tree] | None) -> Annotation:
    """The annotation of a table that was itself given as the data. `tree` is called only if its paths lead nowhere."""

    def existing(cell: str) -> str | None:
        return path if os.path.isfile(root / (path := _as_on_disk(root, cell))) else None  # noqa: PTH113

    if column := _path_column(table, existing):
        paths = [_as_on_disk(root, cell) for cell in _filled(table, column)]
    elif tree and (column := _path_column(table, partial(tree().find, table=name))):
        paths = _located(table, column, tree(), name)
    else:
        for cells in table.columns.values():
            if is_image_name(cells[0]):
                raise table.row(0).refusal(f"{cells[0]} is not in {root.resolve()}, and no other image is")
        has = f"It has {names(table.columns, 10)}" if table.columns else "It is empty"
        raise ArchloomError(f"{table.name} needs a column with the paths of images in {root.resolve()}. {has}.")
    return Annotation(name, Columns(table, [column], layout), paths)


def _path_column(table: Table, find: Callable[[str], str | None]) -> str | None:
    """The column whose cells lead to the most images. Numbers count only in a column that is named as an id."""
    found = {}
    for name, cells in table.columns.items():
        tried = [cell for cell in cells[:: 1 + len(cells) // _TRIED_ROWS] if cell]
        if re.fullmatch(_IDS, name) or not all(cell.removesuffix(".0").isdigit() for cell in tried):
            found[name] = dict.fromkeys(filter(None, map(find, tried)))
    most = max(map(len, found.values()), default=0)
    ranks = {
        name: (name == "path", any(map(is_image_name, table.columns[name][:5])), bool(re.fullmatch(_PATHS, name)))
        for name, images in found.items()
        if 2 * len(images) > most >= min(2, len(table))
    }
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len({tuple(found[name]) for name in best}) > 1:
        raise ArchloomError(f"In {table.name}, {' and '.join(best)} could each be the path. Name one of them path.")
    return next(iter(best), None)


def _lists_classes(table: Table, column: str, tree: Tree) -> bool:
    """Whether this is a short table of class numbers and names, which could pass for one about 0.jpg, 1.jpg, …"""
    if not all(map(str.isdigit, table.columns[column])) or 2 * len(table) > tree.image_count:
        return False
    return len(table.columns) > 1 and any(
        len(set(cells)) == len(table) for name, cells in table.columns.items() if name != column
    )


def _filled(table: Table, column: str) -> list[str]:
    if "" in (cells := table.columns[column]):
        raise table.row(cells.index("")).refusal("the path is missing")
    return cells


def _located(table: Table, column: str, tree: Tree, name: str) -> list[str]:
    """The path of each row's image. A cell that leads to none stays as it is, and is later reported as unreadable."""
    cells, paths = _filled(table, column), []
    for at, cell in enumerate(cells):
        found = tree.named_by(cell, name, lambda: table.row(at).cells)  # noqa: B023
        if len(found) > 1:
            raise table.row(at).refusal(f"{cell} could be {names(found, 3)}. Give its folder too, or --ignore one")
        paths.append(found[0] if found else as_posix(cell))
    # Where cats/1.jpg is missing, its row must not take dogs/1.jpg from another.
    best, fits = Counter[str](), list(map(shared_folders, map(as_posix, cells), paths, strict=False))
    for path, fit in zip(paths, fits, strict=True):
        best[path] = max(best[path], fit)
    return [path if fit == best[path] else as_posix(cell) for cell, path, fit in zip(cells, paths, fits, strict=True)]


def _as_on_disk(root: Path, cell: str) -> str:
    """A cell's path as the disk spells it. Tables are read in composed Unicode, but names from macOS are decomposed."""
    path, found = as_posix(cell), list[str]()
    if path.isascii():
        return path
    for name in path.split("/"):
        decomposed = unicodedata.normalize("NFD", name)
        found.append(decomposed if os.path.lexists(root / "/".join([*found, decomposed])) else name)
    return "/".join(found)
