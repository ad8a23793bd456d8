"""The files of the cache. A shard holds images' pixels, thumbnails, fingerprints and records, and never changes."""

import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import filelock
import numpy as np

from archloom.data.fingerprints import FINGERPRINT, SIDE, fingerprints, stacked
from archloom.data.inspection import RECORD, inspect
from archloom.data.store import PixelStore, read_rows
from archloom.inference.files import ImageFile
from archloom.inference.formats import JPEG_START
from archloom.inference.images import PixelRule, resize
from archloom.inference.pictures import DETAIL_PIXELS, UnreadableImageError, open_picture
from archloom.storage import digest, replacing

_THUMBNAIL = np.dtype((np.uint8, (SIDE, SIDE)))


@dataclass(frozen=True)
class Decoded:
    """The pixels and records of the files that were asked for, one row for each."""

    store: PixelStore
    records: np.ndarray
    counts: dict[Path, int]  # of the images in each of the store's shards

    def thumbnails(self, rows: np.ndarray) -> np.ndarray:
        starts = [count * self.store.image_bytes for count in self.counts.values()]
        return read_rows(self.store.shards, starts, self.store.places[rows], _THUMBNAIL)

    def fingerprints(self, rows: np.ndarray) -> np.ndarray:
        before = self.store.image_bytes + _THUMBNAIL.itemsize
        stored = [np.fromfile(path, FINGERPRINT, count, offset=count * before) for path, count in self.counts.items()]
        shard, position = self.store.places[rows].T
        return np.concatenate(stored)[np.cumsum([0, *self.counts.values()])[shard] + position]


@dataclass(frozen=True)
class Shards:
    """The shards in a folder that have one shape and rule."""

    folder: Path
    shape: tuple[int, int]
    rule: PixelRule

    @property
    def bytes_an_image(self) -> int:
        return 3 * self.shape[0] * self.shape[1] + _THUMBNAIL.itemsize + FINGERPRINT.itemsize + RECORD.itemsize

    @cached_property
    def _lenient_rule(self) -> PixelRule:
        """The rule, changed to refuse no image of over 8 bits, as the levels are chosen from their records."""
        return self.rule.replace(levels_for=self.rule.levels_for or "integers")

    def _name(self, count: int) -> str:
        return f"{self.shape[0]}x{self.shape[1]}-{digest(self.rule.model_dump_json().encode())}-{count}"

    def lacks(self, keys: np.ndarray) -> np.ndarray:
        return _locate(keys, self._records())[0][:, 0] < 0

    def open(self, keys: np.ndarray) -> Decoded:
        """The images with these keys. No shard is deleted for as long as their store lives."""
        stored = self._records()
        places, records = _locate(keys, stored)
        identity = digest(records["file_digest"].tobytes() + self._name(len(keys)).encode())
        store = PixelStore(identity, self.shape, places, *stored)
        in_use = filelock.FileLock(self.folder / f"{uuid.uuid4().hex}.reader", thread_local=False)
        in_use.acquire()
        weakref.finalize(store, _release, in_use)
        return Decoded(store, records, {path: len(each) for path, each in stored.items()})

    def drop_stale(self, keys: np.ndarray) -> None:
        """Deletes shards of which less than half is still wanted, and stray drafts, unless a run is reading any."""
        for reader in self.folder.glob("*.reader"):
            try:
                _release(filelock.FileLock(reader).acquire(blocking=False).lock)
            except filelock.Timeout:
                return
        stored = self._records()
        uses = np.bincount(_locate(keys, stored)[0][:, 0] + 1, minlength=len(stored) + 1)[1:]
        wanted = {path for (path, records), used in zip(stored.items(), uses, strict=True) if 2 * used >= len(records)}
        for path in set(self.folder.iterdir()) - wanted:
            if path.suffix not in ("", ".json"):
                path.unlink(missing_ok=True)

    def _records(self) -> dict[Path, np.ndarray]:
        """By path, the records of every shard that is whole."""
        found = {}
        for path in sorted(self.folder.glob("*.shard")):
            count, rest = divmod(size := path.stat().st_size, self.bytes_an_image)
            if not rest and path.name.startswith(f"{self._name(count)}."):
                found[path] = np.fromfile(path, RECORD, offset=size - count * RECORD.itemsize)
        return found

    def write(self, files: Sequence[ImageFile], keys: Sequence[int]) -> dict[int, str]:
        """Decodes the files into a new shard. Returns, by key, why some could not be read."""
        decoded, failures = [], {}
        for file, key in zip(files, keys, strict=True):
            try:
                decoded.append(self.decode(file.read_bytes(), key))
            except (OSError, UnreadableImageError) as error:
                failures[key] = getattr(error, "strerror", None) or str(error)
        if decoded:
            images, records, thumbnails = zip(*decoded, strict=True)
            prints = fingerprints(stacked(thumbnails))
            path = self.folder / f"{self._name(len(records))}.{uuid.uuid4().hex}.shard"
            with replacing(path) as draft, draft.open("wb") as written:
                written.writelines([*images, *thumbnails, prints.tobytes(), np.array(list(records), RECORD).tobytes()])
        return failures

    def decode(self, content: bytes, key: int = 0) -> tuple[bytes, tuple[object, ...], bytes]:
        picture = usual = open_picture(content, max(self.shape), self.rule.pages)
        if max(self.shape) > DETAIL_PIXELS and content.startswith(JPEG_START):  # the split must not follow --size
            usual = open_picture(content)
        return resize(self._lenient_rule.render(picture), *self.shape).tobytes(), *inspect(content, usual, key)


def _release(lock: filelock.BaseFileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _locate(keys: np.ndarray, stored: dict[Path, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For each key, its shard and position, or -1 if there is none; and its record."""
    records = np.concatenate([*stored.values(), np.zeros(1, RECORD)])
    places = [np.c_[np.full(len(each), number), np.arange(len(each))] for number, each in enumerate(stored.values())]
    order = np.argsort(records["key"], kind="stable")
    nearest = order[np.searchsorted(records["key"][order], keys).clip(max=len(order) - 1)]
    found = np.where(records["key"][nearest] == keys, nearest, -1)
    return np.concatenate([*places, [[-1, -1]]]).astype(np.int32)[found], records[found]
