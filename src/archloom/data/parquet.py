"""Parquet files with a column of images, as bytes or as bytes and path. The other columns are a table about them."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from archloom.data.annotations import Annotation
from archloom.data.columns import Columns
from archloom.data.layout import Layout
from archloom.data.listing import Listing, part_named_in, printable
from archloom.data.packs import Pack
from archloom.data.resolution import resolve_tables
from archloom.data.table import Table, from_columns
from archloom.errors import ArchloomError, names

_ROWS_AT_ONCE = 256


def image_columns(file: Path) -> list[str]:
    with _opened(file) as opened:
        return [each.name for each in opened.schema_arrow if _holds_images(each.type)]


def read_columns(file: Path) -> Table:
    """The table of all columns but the images. Class numbers become the names in the file's metadata."""
    with _opened(file) as opened:
        schema = opened.schema_arrow
        columns = opened.read([each.name for each in schema if not _holds_images(each.type)]).to_pydict()
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        if isinstance(feature, dict) and "names" in feature and column in columns:
            classes = dict(enumerate(feature["names"]))  # -1 hides a test label
            columns[column] = [classes.get(each) if isinstance(each, int) else each for each in columns[column]]
    return from_columns(file, columns)


def fill_from_parquet(root: Path, files: Sequence[Path], layout: Layout, pack: Pack) -> Listing:
    """Copies the images into the pack and lists them. Labels are resolved first, so that a refusal comes at once."""
    paths = {file: printable(file.relative_to(root).as_posix()) for file in files}
    if len(sets := {_set_of(path): path for path in paths.values()}) > 1:
        raise ArchloomError(
            f"{root} holds several data sets, such as {names(sets.values(), 3)}. "
            "Give the folder of one, or --ignore the others."
        )
    parts = {file: part_named_in(path) if len(files) > 1 else None for file, path in paths.items()}
    aside = [file for file, part in parts.items() if part is None and any(parts.values())]
    tables = {}
    for file in (file for file in files if file not in aside):
        if len(found := image_columns(file)) != 1:
            raise ArchloomError(f"{file} needs one column of images, and has {names(found) or 'none'}.")
        table = read_columns(file)
        places = [f"{paths[file]}[{row}]" for row in range(len(table))]
        tables[file] = Annotation(paths[file], Columns(table, (), layout), places, parts[file])
    listing = resolve_tables(root, list(tables.values()), layout)
    wanted, spans = {entry.path for entry in listing.entries}, {}
    for file, annotation in tables.items():
        for place, cell in zip(annotation.paths, _cells(file), strict=False):
            if place in wanted:
                spans[place] = pack.add(_content(cell, file.parent))
    listing.notes.extend(f"Left out {paths[file]}: its name says neither train, val nor test." for file in aside)
    return listing.with_spans(spans)


def _set_of(path: str) -> tuple[str, ...]:
    """The data set that a path names, without its part and shard: mnist for mnist/train-00001-of-00002.parquet."""
    folder, name = posixpath.split(path.lower())
    words = re.findall(r"[^\W_]+", name)
    before = next((at for at, word in enumerate(words) if part_named_in(word)), 0)
    return (*(each for each in folder.split("/") if not (part_named_in(each) or "=" in each)), *words[:before])


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with pyarrow.parquet.ParquetFile(file) as opened:
            yield opened
    except pyarrow.ArrowException as error:
        raise ArchloomError(f"Cannot read {file} as Parquet: {str(error).rstrip('.')}.") from None


def _cells(file: Path) -> Iterator[Any]:
    with _opened(file) as opened:
        for batch in opened.iter_batches(_ROWS_AT_ONCE, columns=image_columns(file)):
            yield from batch.column(0).to_pylist()


def _holds_images(kind: Any) -> bool:
    is_bytes = pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)
    return is_bytes or (pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _content(cell: Any, folder: Path) -> bytes:
    """A cell's image file. It is empty if the image is missing, and so reported with the other unreadable ones."""
    if not isinstance(cell, dict):
        return cell or b""
    beside = folder / (cell.get("path") or "")
    return cell["bytes"] or (beside.read_bytes() if beside.is_file() else b"")
