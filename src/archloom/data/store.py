"""Decoded images by row. They lie in shards, and only those that are read come into memory."""

import uuid
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from archloom.errors import ArchloomError

type Shard = Path | np.ndarray  # images end to end

_opened = weakref.WeakValueDictionary[str, "PixelStore"]()


class PixelStore:
    """Decoded images by row. It is pickled as its key alone, so the receiver must have opened one with that key."""

    def __init__(self, key: str, shape: tuple[int, int], places: np.ndarray, *shards: Shard) -> None:
        """`places` has each row's shard and its position there."""
        self.key, self.shape, self.places, self.shards = key, shape, places, shards
        _opened[key] = self

    @classmethod
    def of(cls, pixels: np.ndarray) -> PixelStore:
        places = np.c_[np.zeros(len(pixels), int), np.arange(len(pixels))]
        return cls(uuid.uuid4().hex, pixels.shape[1:3], places, pixels)

    def __len__(self) -> int:
        return len(self.places)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self.key,)

    @property
    def image_bytes(self) -> int:
        return 3 * self.shape[0] * self.shape[1]

    def read(self, rows: Sequence[int] | np.ndarray | slice) -> np.ndarray:
        """Bytes, shaped images × height × width × 3. Files are read and not mapped, which bounds the memory."""
        image = np.dtype((np.uint8, (*self.shape, 3)))
        return read_rows(self.shards, [0] * len(self.shards), self.places[rows], image)


def read_rows(shards: Sequence[Shard], starts: Sequence[int], places: np.ndarray, kind: np.dtype) -> np.ndarray:
    """Items of one kind by shard and position. `starts` has the byte at which they begin in each file."""
    items = np.empty(len(places), kind)
    for number in np.unique(places[:, 0]):
        shard, members = shards[number], np.flatnonzero(places[:, 0] == number)
        if isinstance(shard, np.ndarray):
            items[members] = shard[places[members, 1]]
            continue
        with shard.open("rb", buffering=0) as file:
            for member, position in zip(members.tolist(), places[members, 1].tolist(), strict=True):
                file.seek(starts[number] + position * kind.itemsize)
                if file.readinto(items[member].data) != kind.itemsize:
                    raise ArchloomError(f"{shard} has been cut short. Run the same command again.")
    return items


def _find(key: str) -> PixelStore:
    if key not in _opened:
        raise ArchloomError("This process has read other images than the first. Give every rank the same data.")
    return _opened[key]
