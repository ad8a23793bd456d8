"""Images in memory: arrays, .npz files of them, and anything that yields an image and a label, such as a Dataset."""

import io
import operator
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from archloom.data.archives import DAMAGE
from archloom.data.listing import PART_NAMES, Entry, class_name, names
from archloom.data.packs import Pack, refuse_a_bomb
from archloom.errors import ArchloomError
from archloom.inference.images import UnreadableImageError, as_image

_ARRAY_NAMES = (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
_FORMS = "Give a path, (images, labels), a Dataset of image and label, or a dictionary of those by train, val and test."


def fill_from_memory(data: Any, pack: Pack) -> tuple[list[Entry], list[str]]:
    entries = []
    for name, examples in (data if isinstance(data, Mapping) else {"train": data}).items():
        if str(name).lower() not in PART_NAMES:
            raise ArchloomError(f"The data has a part {name!r}. {_FORMS}")
        classes = _classes(examples)
        for number, (image, label) in enumerate(_pairs(examples)):
            place = f"{name}[{number}]"
            span = pack.add(_encoded(image, place))
            entries.append(Entry(place, _label(label, classes, place), PART_NAMES[name.lower()], span=span))
    return entries, []


def fill_from_npz(path: Path, pack: Pack) -> tuple[list[Entry], list[str]]:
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
    return fill_from_memory(parts, pack)[0], [f"Left out the arrays {names(unused)}."] if unused else []


def _classes(examples: Any) -> list[Any]:
    """The names that a torchvision data set has for its labels, also behind a Subset."""
    if hasattr(examples, "indices") and hasattr(examples, "dataset"):
        return _classes(examples.dataset)
    return list(getattr(examples, "classes", ()))


def _pairs(examples: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(examples, tuple) and len(examples) == 2 and all(isinstance(each, Sized) for each in examples):
        if len(examples[0]) != len(examples[1]):
            raise ArchloomError(f"There are {len(examples[0])} images but {len(examples[1])} labels.")
        examples = zip(*examples, strict=True)
    elif not isinstance(examples, Iterable):  # a Dataset need not raise at its end
        if not isinstance(examples, Sized):
            raise ArchloomError(_FORMS)
        examples = map(partial(operator.getitem, examples), range(len(examples)))
    for example in examples:
        if isinstance(example, Mapping) and {"image", "label"} <= set(example):
            yield example["image"], example["label"]
        elif isinstance(example, tuple | list) and len(example) >= 2:
            yield example[0], example[1]
        else:
            raise ArchloomError(_FORMS)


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
    try:
        if isinstance(image, str | os.PathLike):
            return Path(image).read_bytes()
        picture, file = as_image(image), io.BytesIO()
    except OSError:
        return b""  # to be listed with the other unreadable images
    except UnreadableImageError as error:
        raise ArchloomError(f"Cannot read {place}: {error}.") from None
    picture.save(file, "TIFF" if picture.mode in ("CMYK", "F", "I", "YCbCr") else "PNG", compress_level=0)
    return file.getvalue()
