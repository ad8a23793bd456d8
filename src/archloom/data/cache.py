"""The cache of decoded images. A later reading decodes only the files that are new or have changed."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import filelock
import joblib
import numpy as np

from archloom.cores import usable_cores
from archloom.data.inspection import RECORD, inspect, with_levels
from archloom.data.listing import Entry, Listing
from archloom.data.near_copies import RULE_VERSION
from archloom.data.shards import Decoded, Shards
from archloom.errors import ArchloomError
from archloom.inference.images import PixelRule, resize
from archloom.inference.pictures import UnreadableImageError, open_picture
from archloom.progress import progress_bar
from archloom.storage import Document, cache_folder, digest, stamp

_SAMPLE, _WEIGHED_FILES = 32, 2000
_OUTSIZED = 0.01  # the share of the files that may be larger than the cache's shape
_SHAPE_STEP = 16
_MOST_SHARD_IMAGES, _MOST_SHARD_BYTES = 2048, 64 << 20
_SECONDS_WORTH_PROCESSES = 3.0
_LISTING_SECONDS, _STORING_SECONDS = 40e-6, 150e-6  # for each image, beside decoding it


class _Typical(Document):
    """What a sample of the training images is like."""

    sample: str  # a digest of the files' keys
    shape: tuple[int, int]
    seconds_per_image: float
    rule: PixelRule  # a guess, until all the training images have been seen


class _NearCopies(Document):
    images: str  # a digest of their pixels and labels
    rule_version: int
    pairs: list[tuple[int, int]]


class Cache:
    def __init__(self, listing: Listing, largest_side: int) -> None:
        self._listing, self._largest_side = replace(listing, root=listing.root.resolve()), largest_side
        root = self._listing.root
        self._folder = cache_folder("images-1") / digest(os.fsencode(f"{root} {largest_side}"))
        self._folder.mkdir(exist_ok=True)
        self._pack = stamp(str(root)) if root.is_file() else None
        self._lock = filelock.FileLock(self._folder / "lock")
        with self._lock:
            self.typical = self._inspect(self._from_small_to_large(listing.entries))

    def seconds_an_image(self) -> float:
        """The expected time to read one image, allowing for the share of a sample that is cached already."""
        with self._lock:
            missing = self._shards().lacks(self._keys(_spread(self._listing.entries, _SAMPLE))).mean()
        return _LISTING_SECONDS + missing * (self.typical.seconds_per_image + _STORING_SECONDS) / usable_cores()

    def decode(self, entries: Sequence[Entry]) -> tuple[Decoded, dict[int, str]]:
        """Decodes those of the entries that are not cached. Returns all their pixels, and by row, why any failed."""
        keys = self._keys(entries)
        with self._lock:
            shards = self._shards()
            if len(entries) == len(self._listing.entries):
                shards.drop_stale(keys)
            missing = np.flatnonzero(shards.lacks(keys))
            failures = self._fill(shards, [entries[row] for row in missing.tolist()], keys[missing].tolist())
            decoded = shards.open(keys)
        return decoded, {int(row): failures[int(keys[row])] for row in missing if int(keys[row]) in failures}

    def use(self, rule: PixelRule) -> None:
        """Makes this the rule for all later decoding, in later runs too."""
        self.typical = self.typical.replace(rule=rule)
        self.typical.write(self._folder / "typical.json")

    def near_copies(self, images: str, find: Callable[[], np.ndarray]) -> np.ndarray:
        """The pairs that `find` returns, cached until the digest `images` or the rule that finds them changes."""
        path = self._folder / "near-copies.json"
        known = _NearCopies.cached(path)
        if not known or (known.images, known.rule_version) != (images, RULE_VERSION):
            known = _NearCopies(images=images, rule_version=RULE_VERSION, pairs=find().tolist())
            known.write(path)
        return np.array(known.pairs, int).reshape(-1, 2)

    def _shards(self) -> Shards:
        return Shards(self._folder, self.typical.shape, self.typical.rule)

    def _keys(self, entries: Sequence[Entry]) -> np.ndarray:
        """A number for each file, which changes whenever the file does."""
        root = str(self._listing.root)
        stamps = (f"{self._pack} {e.span}" if e.span else stamp(os.path.join(root, e.path)) for e in entries)  # noqa: PTH118
        return np.fromiter((int(digest(os.fsencode(each))[:16], 16) for each in stamps), np.uint64, len(entries))

    def _from_small_to_large(self, entries: Sequence[Entry]) -> list[Entry]:
        """Training images across the range of file sizes, so that a minority of large ones is among them."""

        def file_bytes(entry: Entry) -> int:
            with suppress(OSError):
                return entry.span[1] if entry.span else os.stat(os.path.join(self._listing.root, entry.path)).st_size  # noqa: PTH116, PTH118
            return 0

        training = [entry for entry in entries if entry.part == "train"] or entries
        ordered = sorted(_spread(training, _WEIGHED_FILES), key=file_bytes, reverse=True)
        return list(_spread(ordered[int(_OUTSIZED * len(ordered)) :], _SAMPLE))

    def _inspect(self, sample: Sequence[Entry]) -> _Typical:
        path, version = self._folder / "typical.json", digest(self._keys(sample).tobytes())
        if (known := _Typical.cached(path)) and known.sample == version:
            return known
        sizes, times, records, pages = [], [], [], set[int]()
        for entry in sample:
            started = time.perf_counter()
            with suppress(OSError, UnreadableImageError):
                picture = open_picture(content := self._listing.file(entry).read_bytes(), self._largest_side)
                records.append(inspect(content, picture)[0])
                image = PixelRule(levels_for="integers").render(picture)
                sizes.append((min(image.height, self._largest_side), min(image.width, self._largest_side)))
                resize(image, *sizes[-1])
                times.append(time.perf_counter() - started)
                pages.add(1 + picture.unused_pages)
        heights, widths = zip(*sizes or [(1, 1)], strict=True)
        rule = PixelRule(pages=pages.pop() if pages in ({2}, {3}) else 1, light_over_black=True)
        typical = _Typical(
            sample=version,
            shape=(self._side_for(heights), self._side_for(widths)),
            seconds_per_image=statistics.median(times or [0]),
            rule=with_levels(rule, np.array(records, RECORD)),
        )
        if sizes:  # otherwise a decoder may be missing, and be installed next
            typical.write(path)
        return typical

    def _side_for(self, sides: Sequence[int]) -> int:
        """The cache's side: the longest of these. If they vary, it is rounded up so that new files seldom change it."""
        if sides.count(longest := max(sides)) > len(sides) // 8:
            return longest
        return min(-(-longest // _SHAPE_STEP) * _SHAPE_STEP, self._largest_side)

    def _fill(self, shards: Shards, entries: list[Entry], keys: list[int]) -> dict[int, str]:
        if not entries:
            return {}
        needed, free = len(entries) * shards.bytes_an_image, shutil.disk_usage(self._folder).free
        if needed > free:
            raise ArchloomError(
                f"The decoded images need {needed / 1e9:.1f} GB and {self._folder.parent} has {free / 1e9:.1f} GB "
                "free. Make room, or set ARCHLOOM_CACHE to a folder on a larger disk."
            )
        even = -(-len(entries) // (4 * usable_cores()))
        length = max(1, min(_MOST_SHARD_IMAGES, _MOST_SHARD_BYTES // shards.bytes_an_image, even))
        parts = [slice(first, first + length) for first in range(0, len(entries), length)]
        jobs = (partial(_write, shards, Listing(self._listing.root, entries[part]), keys[part]) for part in parts)
        # Small images spend most of their time in Python, so threads gain little; but processes take a moment to start.
        is_long = self.typical.seconds_per_image * len(entries) > _SECONDS_WORTH_PROCESSES
        failures: dict[int, str] = {}
        # joblib would leave its threads writing after Ctrl-C, when the lock is gone. This pool waits for them.
        with progress_bar("Decoding images") as update, ThreadPoolExecutor(usable_cores()) as threads:
            processes = joblib.Parallel(usable_cores(), return_as="generator")
            results: Any = processes(joblib.delayed(job)() for job in jobs) if is_long else threads.map(call, jobs)
            with closing(results):  # which cancels the shards that have not begun
                for done, failed in enumerate(results, 1):
                    failures |= failed
                    update(done / len(parts))
        return failures


def _write(shards: Shards, listing: Listing, keys: list[int]) -> dict[int, str]:
    return shards.write(list(map(listing.file, listing.entries)), keys)


def _spread(entries: Sequence[Entry], count: int) -> Sequence[Entry]:
    return entries[:: max(1, len(entries) // count)]
