"""From whatever the user gives as data to a listing."""

import os
import sys
from collections import defaultdict
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from archloom.clock import OffTheClock
from archloom.data.annotations import table_of_files
from archloom.data.archives import fill_from_archive
from archloom.data.arrays import fill_from_memory, fill_from_npz, list_frames
from archloom.data.layout import FOLDERS, NAMES, SUBFOLDERS, Layout
from archloom.data.listing import Listing, printable
from archloom.data.packs import Fill, Pack, packed
from archloom.data.resolution import EXPECTED, FOR_TEXT, resolve_tables, resolve_tree
from archloom.data.table import TABLE_SUFFIXES, Table, read_table
from archloom.data.tree import Tree
from archloom.errors import ArchloomError
from archloom.inference.files import Packed, is_image_name, walk
from archloom.storage import cache_folder, digest, stamp

# A path, a name, a DataFrame, (images, labels), a Dataset, or a dictionary of those by part.
type Data = str | os.PathLike[str] | Any

_NAMED = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist": "FashionMNIST"}
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


def is_on_disk(data: Data) -> bool:
    return isinstance(data, str | os.PathLike)


def describe_source(data: Data) -> str:
    return printable(os.fspath(data)) if is_on_disk(data) else "the data"


def location(data: Data) -> str | None:
    """The data's absolute path or its name, which finds it from any folder. None for data in memory."""
    return printable(str(Path(data).resolve() if Path(data).exists() else data)) if is_on_disk(data) else None


def can_be_found(data: Data) -> bool:
    return not is_on_disk(data) or Path(data).exists() or os.fspath(data) in _NAMED


def refuse_missing(data: Data) -> None:
    if not can_be_found(data):
        raise ArchloomError(f"{data} does not exist. {EXPECTED}")


def list_data(data: Data, layout: Layout = Layout(), downloading: OffTheClock = nullcontext) -> Listing:
    refuse_missing(data)
    if not is_on_disk(data):
        return list_frames(data, layout) or packed(partial(fill_from_memory, data, layout))
    path = Path(data)
    name = path.name.lower()
    if not path.exists():
        with downloading():
            return packed(partial(_fill_from_torchvision, name, layout), name, layout.model_dump_json())
    if path.is_dir():
        return _list_folder(path, layout)
    if name.endswith(".parquet"):
        return _list_parquet(path.parent, [path], layout)
    if name.endswith(TABLE_SUFFIXES):
        return _list_table(path, layout)
    if name.endswith(".npz"):
        return _packed_once(partial(fill_from_npz, path, layout), [path], layout)
    if name.endswith(_ARCHIVES):
        return _list_archive(path, layout)
    raise ArchloomError(f"{path} is not a folder, a CSV or JSON table, Parquet, .npz, or a zip or tar archive.")


def _list_folder(folder: Path, layout: Layout) -> Listing:
    tree = Tree(folder, walk(folder), layout.ignore)
    parquet = [folder / path for path in tree.others if path.lower().endswith(".parquet")]
    if not parquet:
        return resolve_tree(tree, layout)
    from archloom.data.parquet import image_columns, read_columns  # only Parquet waits for pyarrow

    loose, packs, tables = tree.image_count, list[Path](), list[Path]()
    for file in parquet:
        # Among many images, a damaged file is a stray one.
        with suppress(ArchloomError) if loose > 3 * len(parquet) else nullcontext():
            (packs if image_columns(file) else tables).append(file)
    if not packs or (loose and layout.labels in (FOLDERS, SUBFOLDERS, NAMES)):
        return resolve_tree(tree, layout, {file.relative_to(folder).as_posix(): read_columns(file) for file in tables})
    listing = _list_parquet(folder, packs, layout)
    if 2 * loose > len(listing.entries):
        raise ArchloomError(
            f"{folder} holds {len(listing.entries):,} images in Parquet and {loose:,} as files. "
            "Give --ignore '*.parquet' for the files, or --ignore the files' folder for the Parquet."
        )
    if loose:
        listing.notes.append(f"Left out {loose} images that lie beside the Parquet files.")
    return listing


def _list_archive(archive: Path, layout: Layout) -> Listing:
    contents = _packed_once(partial(fill_from_archive, archive), [archive], Layout())
    spans, folders = {entry.path: entry.span or (0, 0) for entry in contents.entries}, defaultdict(list)
    for path in spans:
        *folder, name = path.split("/")
        folders[tuple(folder)].append(name)

    def read(path: str) -> bytes:
        return Packed(path, contents.root, *spans[path]).read_bytes()

    listing = resolve_tree(Tree(archive, sorted(folders.items()), layout.ignore, read), layout)
    return replace(listing.with_spans(spans), root=contents.root)


def _list_table(path: Path, layout: Layout, table: Table | None = None) -> Listing:
    tree = cache(lambda: Tree(path.parent, walk(path.parent), layout.ignore))
    table = table or read_table(path, path.read_bytes(), lambda cell: tree().find(cell))
    try:
        annotation = table_of_files(path.name, table, path.parent, layout, tree)
    except ArchloomError as error:
        is_prose = path.suffix.lower() == ".txt" and not any(is_image_name(each[0]) for each in table.columns.values())
        raise ArchloomError(f"{error} {FOR_TEXT}") if is_prose else error from None
    return resolve_tables(path.parent, [annotation], layout)


def _list_parquet(root: Path, files: list[Path], layout: Layout) -> Listing:
    from archloom.data.parquet import fill_from_parquet, image_columns, read_columns

    if not image_columns(files[0]):
        return _list_table(files[0], layout, read_columns(files[0]))
    return _packed_once(partial(fill_from_parquet, root, files, layout), files, layout)


def _packed_once(fill: Fill, files: list[Path], layout: Layout) -> Listing:
    paths = [str(file.resolve()) for file in files]
    return packed(fill, " ".join(paths), digest(os.fsencode(" ".join([*map(stamp, paths), layout.model_dump_json()]))))


def _fill_from_torchvision(name: str, layout: Layout, pack: Pack) -> Listing:
    import torchvision

    load = partial(getattr(torchvision.datasets, _NAMED[name]), cache_folder("downloads"), download=True)
    try:
        with redirect_stdout(sys.stderr):
            parts = {"train": load(train=True), "test": load(train=False)}
    except (OSError, RuntimeError) as error:
        raise ArchloomError(f"Cannot download {name}. Check the connection, or give a copy of the images.") from error
    return fill_from_memory(parts, layout, pack)
