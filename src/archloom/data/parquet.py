"""Parquet files in the Hugging Face layout: a column of images as bytes and path, and a column of labels."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from archloom.data.listing import PART_NAMES, Entry, Part, class_name, names, part_named_in, printable
from archloom.data.packs import Pack
from archloom.errors import ArchloomError
from archloom.tables import column_name

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
_ROWS_AT_ONCE = 256


def fill_from_parquet(root: Path, files: Sequence[Path], pack: Pack) -> tuple[list[Entry], list[str]]:
    parts = {file: part_named_in(file.relative_to(root).as_posix()) for file in files}
    if len(files) == 1 or not any(parts.values()):
        parts = dict.fromkeys(files, "train")
    entries, notes = [], []
    for file, part in parts.items():
        name = printable(file.relative_to(root).as_posix())
        if part is None:
            notes.append(f"Left out {name}: its name says neither train, val nor test.")
            continue
        try:
            found, unlabelled = _read(file, name, part, pack)
        except pyarrow.ArrowException as error:
            raise ArchloomError(f"Cannot read {file} as Parquet: {str(error).rstrip('.')}.") from None
        entries += found
        notes += [f"Left out {unlabelled} images in {name} that have no label."] if unlabelled else []
    return entries, notes


def _read(file: Path, name: str, part: Part, pack: Pack) -> tuple[list[Entry], int]:
    table = pyarrow.parquet.ParquetFile(file)
    schema = table.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    named = {column: each["names"] for column, each in features.items() if isinstance(each, dict) and "names" in each}
    present = {column_name(column): column for column in schema.names}
    images = [each.name for each in schema if _holds_images(each.type)]
    labels = [present[column] for column in _LABEL_COLUMNS if column in present][:1] or list(named)
    if len(images) != 1 or len(labels) != 1 or pyarrow.types.is_nested(schema.field(labels[0]).type):
        raise ArchloomError(
            f"{file} needs one column of images and one named label, with one class a row. "
            f"It has {names(schema.names, 10)}."
        )
    entries, classes = [], named.get(labels[0])
    further = [present[column] for column in ("split", "group") if column in present]
    batches = table.iter_batches(_ROWS_AT_ONCE, columns=[*images, *labels, *further])
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        label, group, split = row[labels[0]], row.get(present.get("group")), row.get(present.get("split"), part)
        if classes and isinstance(label, int):
            label = classes[label] if 0 <= label < len(classes) else None  # -1 hides a test label
        if str(split).lower() not in PART_NAMES:
            raise ArchloomError(f"{file}, row {number}: the split is {split!r}, not train, val or test.")
        if label is not None and label == label:  # nor NaN
            span, group = pack.add(_content(row[images[0]], file.parent)), "" if group is None else str(group)
            entries.append(Entry(f"{name}[{number}]", class_name(label), PART_NAMES[split.lower()], group, span))
    return entries, table.metadata.num_rows - len(entries)


def _holds_images(kind: Any) -> bool:
    is_bytes = pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind)
    return is_bytes or (pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _content(cell: Any, folder: Path) -> bytes:
    """Empty where the image is missing, so that it is reported with the other unreadable ones."""
    if not isinstance(cell, dict):
        return cell or b""
    beside = folder / (cell.get("path") or "")
    return cell["bytes"] or (beside.read_bytes() if beside.is_file() else b"")
