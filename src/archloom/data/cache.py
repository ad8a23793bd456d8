"""Every image decoded once into a memory-mapped uint8 array, kept until a file changes."""

import io
import os
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import joblib
import numpy as np

from archloom.data.listing import Listing
from archloom.inference.images import (
    DETAIL_PIXELS,
    FULL_WHITE,
    ImageFile,
    UnreadableImageError,
    decode,
    deep_peak,
    resize,
)
from archloom.progress import progress_bar
from archloom.storage import FORMAT, Document, cache_folder, digest, require_room, stamp

_SAMPLE = 32
_CHUNK = 256
_SECONDS_WORTH_PROCESSES = 3.0


class _Index(Document):
    fingerprint: str
    stored_bytes: int
    seconds_per_image: float
    white: int
    file_digests: list[str]
    pixel_digests: list[str]
    failures: dict[int, str]


@dataclass(frozen=True)
class Decoded:
    """One row for each entry of the listing."""

    pixels: np.ndarray  # images × height × width × 3
    file_digests: list[str]
    pixel_digests: list[str]
    failures: dict[int, str]
    seconds_per_image: float
    white: int  # the 16-bit value that became 255


def decode_listing(listing: Listing, largest_side: int, approve_seconds: Callable[[float], None]) -> Decoded:
    """`approve_seconds` hears how long decoding will take before it starts, and may refuse by raising."""
    listing = replace(listing, root=listing.root.resolve())
    root, entries = listing.root, listing.entries
    folder = cache_folder(f"images-{FORMAT}") / digest(os.fsencode(f"{root} {largest_side}"))
    folder.mkdir(exist_ok=True)
    index_path, pixels_path = folder / "index.json", folder / "pixels.npy"
    stamps = (f"{entry.part} {entry.span or stamp(os.path.join(root, entry.path))}" for entry in entries)  # noqa: PTH118
    fingerprint = digest(os.fsencode("\0".join([stamp(str(root)) if root.is_file() else "", *stamps])))
    with filelock.FileLock(folder / "lock"):
        index = _Index.cached(index_path) if pixels_path.exists() else None
        if index is None or not _still_holds(index, fingerprint, listing, pixels_path):
            # Unlinking, unlike overwriting, leaves the old pixels to a run that still has them open.
            index_path.unlink(missing_ok=True)
            pixels_path.unlink(missing_ok=True)
            training = replace(listing, entries=[entry for entry in entries if entry.part == "train"] or entries)
            shape, seconds_per_image = _inspect(training, largest_side)
            approve_seconds(seconds_per_image * len(entries) / joblib.cpu_count())
            index = _fill(pixels_path, listing, shape, _white(training), seconds_per_image, fingerprint)
            index.write(index_path)
        pixels = np.asarray(np.load(pixels_path, mmap_mode="r"))
    return Decoded(
        pixels, index.file_digests, index.pixel_digests, index.failures, index.seconds_per_image, index.white
    )


def _still_holds(index: _Index, fingerprint: str, listing: Listing, pixels: Path) -> bool:
    if (index.fingerprint, index.stored_bytes) != (fingerprint, pixels.stat().st_size):
        return False
    for row in index.failures:  # a decoder may have been installed since, or a disk come back
        with suppress(UnreadableImageError):
            decode(listing.file(listing.entries[row]))
            return False
    return True


def _sample(listing: Listing) -> list[ImageFile]:
    return [listing.file(entry) for entry in listing.entries[:: max(1, len(listing.entries) // _SAMPLE)]]


def _inspect(listing: Listing, largest_side: int) -> tuple[tuple[int, int], float]:
    """The height and width to store, which are a typical image's up to a cap, and the time that one image takes."""
    sizes, times = [], []
    for file in _sample(listing):
        started = time.perf_counter()
        try:
            image = decode(file, largest_side)
        except UnreadableImageError:
            continue
        sizes.append((min(image.height, largest_side), min(image.width, largest_side)))
        digest(resize(image, *sizes[-1]).tobytes())
        times.append(time.perf_counter() - started)
    if not sizes:
        return (1, 1), 0.0
    heights, widths = zip(*sizes, strict=True)
    return (statistics.median_high(heights), statistics.median_high(widths)), statistics.median(times)


def _white(listing: Listing) -> int:
    """Sensors of 10 to 14 bits are saved in 16, and would come out nearly black on the full scale."""
    if all(deep_peak(file) is None for file in _sample(listing)):
        return FULL_WHITE
    peaks = joblib.Parallel(-1, prefer="threads")(joblib.delayed(deep_peak)(listing.file(e)) for e in listing.entries)
    return min(FULL_WHITE, max(255, 2 ** max(peak or 0 for peak in peaks).bit_length() - 1))


def _fill(
    target: Path, listing: Listing, shape: tuple[int, int], white: int, seconds_per_image: float, fingerprint: str
) -> _Index:
    count = len(listing.entries)
    require_room(target.parent, count * shape[0] * shape[1] * 3)
    np.lib.format.open_memmap(target, "w+", np.uint8, (count, *shape, 3))
    # Small images spend most of their time in Python, so threads gain little; but processes take a moment to start.
    long_job = seconds_per_image * count > _SECONDS_WORTH_PROCESSES
    workers = joblib.Parallel(-1, prefer="processes" if long_job else "threads", return_as="generator")
    chunk = min(_CHUNK, -(-count // (4 * joblib.cpu_count())))
    jobs = (
        joblib.delayed(_fill_rows)(target, row, Listing(listing.root, listing.entries[row : row + chunk]), white)
        for row in range(0, count, chunk)
    )
    rows: list[tuple[str, str, str | None]] = []
    with progress_bar("Decoding images") as update:
        for finished in workers(jobs):
            rows += finished
            update(len(rows) / count)
    return _Index(
        fingerprint=fingerprint,
        stored_bytes=target.stat().st_size,
        seconds_per_image=seconds_per_image,
        white=white,
        file_digests=[row[0] for row in rows],
        pixel_digests=[row[1] for row in rows],
        failures={index: row[2] for index, row in enumerate(rows) if row[2] is not None},
    )


def _fill_rows(target: Path, first: int, listing: Listing, white: int) -> list[tuple[str, str, str | None]]:
    pixels = np.asarray(np.load(target, mmap_mode="r+"))
    _, height, width, _ = pixels.shape
    rows: list[tuple[str, str, str | None]] = []
    for row, entry in enumerate(listing.entries, first):
        try:
            content = listing.file(entry).read_bytes()
            pixels[row] = usual = resize(decode(io.BytesIO(content), max(height, width), white), height, width)
            if max(height, width) > DETAIL_PIXELS:  # the split follows the digests, and must not follow --size
                shape = min(height, DETAIL_PIXELS), min(width, DETAIL_PIXELS)
                usual = resize(decode(io.BytesIO(content), white=white), *shape)
        except (OSError, UnreadableImageError) as error:
            rows.append(("", "", getattr(error, "strerror", None) or str(error)))
        else:
            rows.append((digest(content), digest(usual.tobytes()), None))
    return rows
