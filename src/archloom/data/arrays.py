"""Data in memory: arrays, .npz files of them, DataFrames, and anything that yields examples, such as a Dataset."""

import operator
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from archloom.data.annotations import Annotation, table_of_files
from archloom.data.archives import DAMAGE
from archloom.data.columns import Columns
from archloom.data.layout import Layout
from archloom.data.listing import PART_NAMES, Listing, Part, class_name
from archloom.data.packs import Pack, refuse_a_bomb
from archloom.data.resolution import resolve_tables
from archloom.data.table import from_columns, from_records
from archloom.errors import ArchloomError, names
from archloom.inference.pictures import UnreadableImageError, as_file

_ARRAY_NAMES = (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
_FORMS = (
    "Give a path, a DataFrame, (images, labels), a Dataset of image and label, "
    "or a dictionary of those by train, val and test."
)


def list_frames(data: Any, layout: Layout) -> Listing | None:
    """The listing of DataFrames of paths, whose files need no pack. None for any other data."""
    parts = _by_part(data)
    if not all(_is_frame(each) and not (len(each) and _image_key(next(_examples(each)))) for _, _, each in parts):
        return None
    tables = []
    for name, part, frame in parts:
        columns = {key: frame[key].to_list() for key in frame.columns}
        called = "the DataFrame" + f" {name}" * (len(parts) > 1)
        table = table_of_files(called, from_columns(called, columns), Path.cwd(), layout, tree=None)
        tables.append(replace(table, part=part))
    return resolve_tables(Path.cwd(), tables, layout)


def fill_from_memory(data: Any, layout: Layout, pack: Pack) -> Listing:
    tables, spans = [], {}
    for name, part, examples in _by_part(data):
        classes, records, places = _classes(examples), [], []
        for number, example in enumerate(_examples(examples)):
            key = _image_key(example) or "image"
            if key not in example:
                raise ArchloomError(_FORMS)
            places.append(place := f"{name}[{number}]")
            spans[place] = pack.add(_encoded(example.pop(key), place))
            if "label" in example:
                example["label"] = _label(example["label"], classes, place)
            records.append(example)
        tables.append(Annotation(name, Columns(from_records(name, records), (), layout), places, part))
    listing = resolve_tables(Path("the data"), tables, layout).with_spans(spans)
    return replace(listing, labels_from=listing.labels_from.replace("the column label of", "the labels given for"))


def fill_from_npz(path: Path, layout: Layout, pack: Pack) -> Listing:
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_a_bomb(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as stored:
            keys = {key.lower(): key for key in stored}
            wanted = [(part, x.format(part), y.format(part)) for part in PART_NAMES for x, y in _ARRAY_NAMES]
            wanted += [("train", "images", "labels"), ("train", "x", "y")]
            parts = {part: (stored[keys[x]], stored[keys[y]]) for part, x, y in wanted if x in keys and y in keys}
    except (ValueError, *DAMAGE) as error:
        raise ArchloomError(f"Cannot read {path}: {error}. Save plain arrays with numpy.savez.") from None
    if not parts:
        raise ArchloomError(
            f"{path} has the arrays {names(keys.values())}. It needs images and labels, or train_images, train_labels "
            "and so on for val and test."
        )
    used = {key for _, *pair in wanted if set(pair) <= set(keys) for key in pair}
    unused = [keys[key] for key in keys if key not in used]
    notes = [f"The arrays {names(unused)} are not used."] if unused else []
    listing = fill_from_memory(parts, layout, pack)
    return replace(listing, notes=listing.notes + notes, labels_from=f"the arrays of {path.name}")


def _by_part(data: Any) -> list[tuple[str, Part | None, Any]]:
    if not isinstance(data, Mapping):
        return [("train", None, data)]
    if unknown := [name for name in data if str(name).lower() not in PART_NAMES]:
        raise ArchloomError(f"The data has a part {unknown[0]!r}. {_FORMS}")
    return [(name, PART_NAMES[name.lower()], examples) for name, examples in data.items()]


def _is_frame(examples: Any) -> bool:
    """Whether it is a DataFrame of pandas or Polars, neither of which archloom imports."""
    return type(examples).__name__.endswith("DataFrame")


def _classes(examples: Any) -> list[Any]:
    """The names that a torchvision or Hugging Face data set has for its labels, also behind a Subset."""
    if _is_frame(examples):
        return []
    if hasattr(examples, "indices") and hasattr(examples, "dataset"):
        return _classes(examples.dataset)
    features = getattr(examples, "features", None)
    label = features.get("label") if isinstance(features, Mapping) else None
    return list(getattr(examples, "classes", getattr(label, "names", ())))


def _examples(examples: Any) -> Iterator[dict[Any, Any]]:
    if _is_frame(examples):
        keys = list(examples.columns)
        examples = (dict(zip(keys, row, strict=True)) for row in zip(*(examples[key] for key in keys), strict=True))
    elif isinstance(examples, tuple) and len(examples) == 2 and all(isinstance(each, Sized) for each in examples):
        if len(examples[0]) != len(examples[1]):
            raise ArchloomError(f"There are {len(examples[0])} images but {len(examples[1])} labels.")
        examples = zip(*examples, strict=True)
    elif not isinstance(examples, Iterable):  # a Dataset need not raise at its end
        if not isinstance(examples, Sized):
            raise ArchloomError(_FORMS)
        examples = map(partial(operator.getitem, examples), range(len(examples)))
    for example in examples:
        if isinstance(example, Mapping):
            yield dict(example)
        elif isinstance(example, tuple | list) and len(example) >= 2:
            yield {"image": example[0], "label": example[1]}
        else:
            raise ArchloomError(_FORMS)


def _image_key(example: Mapping[Any, Any]) -> Any:
    """The key of the value that is an image itself and not a path, or None."""
    keys = [
        key
        for key, value in example.items()
        if isinstance(value, bytes | Image.Image)
        or (isinstance(value, Mapping) and "bytes" in value)
        or getattr(value, "ndim", 0) > 1
    ]
    return "image" if "image" in keys else next((key for key in keys if key != "label"), None)


def _label(label: Any, classes: list[Any], place: str) -> str:
    values = np.asarray(label).ravel()
    if len(values) > 1 and np.isin(values, (0, 1)).all() and values.sum() == 1:
        values = values.nonzero()[0]  # one-hot
    value = values.item() if len(values) == 1 else None
    if value is None or (isinstance(value, float) and not value.is_integer()):
        raise ArchloomError(f"{place} has the label {label}. Each image needs exactly one class.")
    value = int(value) if isinstance(value, float) else value
    return class_name(classes[value] if isinstance(value, int) and 0 <= value < len(classes) else value)


def _encoded(image: Any, place: str) -> bytes:
    image = (image["bytes"] or image.get("path") or b"") if isinstance(image, Mapping) else image
    try:
        if isinstance(image, str | os.PathLike):
            return Path(image).read_bytes()
        return image if isinstance(image, bytes) else as_file(image)
    except OSError:
        return b""  # to be listed with the other unreadable images
    except UnreadableImageError as error:
        raise ArchloomError(f"Cannot read {place}: {error}.") from None
