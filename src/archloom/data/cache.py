"""Every image decoded once into a memory-mapped uint8 array, kept until a file changes."""

import io
import os
import shutil
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock
import joblib
import numpy as np

from archloom.data.folders import Listing
from archloom.errors import ArchloomError
from archloom.inference.images import UnreadableImageError, decode, resize
from archloom.progress import progress_bar
from archloom.storage import FORMAT, Document, cache_folder, digest

_SAMPLE = 32
_CHUNK = 256
_SECONDS_WORTH_PROCESSES = 3.0


class _Index(Document):
    fingerprint: str
    seconds_per_image: float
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


def decode_listing(listing: Listing, largest_side: int, approve_seconds: Callable[[float], None]) -> Decoded:
    """`approve_seconds` hears how long decoding will take before it starts, and may refuse by raising."""
    root = listing.root.resolve()
    paths = [f"{root}/{entry.path}" for entry in listing.entries]
    folder = cache_folder(f"images-{FORMAT}") / digest(os.fsencode(f"{root} {largest_side}"))
    folder.mkdir(exist_ok=True)
    index_path, pixels_path = folder / "index.json", folder / "pixels.npy"
    fingerprint = digest(os.fsencode("\0".join(map(_stamp, paths))))
    with filelock.FileLock(folder / "lock"):
        index = _Index.read(index_path) if index_path.exists() and pixels_path.exists() else None
        if index is None or index.fingerprint != fingerprint:
            # Unlinking, unlike overwriting, leaves the old pixels to a run that still has them open.
            index_path.unlink(missing_ok=True)
            pixels_path.unlink(missing_ok=True)
            training = [path for path, entry in zip(paths, listing.entries, strict=True) if entry.part == "train"]
            shape, seconds_per_image = _inspect(training or paths, largest_side)
            approve_seconds(seconds_per_image * len(paths) / joblib.cpu_count())
            index = _fill(pixels_path, paths, shape, seconds_per_image, fingerprint)
            index.write(index_path)
        pixels = np.asarray(np.load(pixels_path, mmap_mode="r"))
    return Decoded(pixels, index.file_digests, index.pixel_digests, index.failures, index.seconds_per_image)


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116  # a Path for each of a million files is slow
    except OSError:
        return path  # a broken link; decoding reports it
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _inspect(paths: list[str], largest_side: int) -> tuple[tuple[int, int], float]:
    """The height and width to store, which are a typical image's up to a cap, and the time that one image takes."""
    sizes, times = [], []
    for path in paths[:: max(1, len(paths) // _SAMPLE)]:
        started = time.perf_counter()
        try:
            image = decode(path, largest_side)
        except UnreadableImageError:
            continue
        sizes.append((min(image.height, largest_side), min(image.width, largest_side)))
        digest(resize(image, *sizes[-1]).tobytes())
        times.append(time.perf_counter() - started)
    if not sizes:
        return (1, 1), 0.0
    heights, widths = zip(*sizes, strict=True)
    return (statistics.median_high(heights), statistics.median_high(widths)), statistics.median(times)


def _fill(target: Path, paths: list[str], shape: tuple[int, int], seconds_per_image: float, fingerprint: str) -> _Index:
    needed, free = len(paths) * shape[0] * shape[1] * 3, shutil.disk_usage(target.parent).free
    if needed > free:
        raise ArchloomError(
            f"The decoded images need {needed / 1e9:.1f} GB and {target.parent} has {free / 1e9:.1f} GB free. "
            "Make room, or set ARCHLOOM_CACHE to a folder on a larger disk."
        )
    np.lib.format.open_memmap(target, "w+", np.uint8, (len(paths), *shape, 3))
    # Small images spend most of their time in Python, so threads gain little; but processes take a moment to start.
    long_job = seconds_per_image * len(paths) > _SECONDS_WORTH_PROCESSES
    workers = joblib.Parallel(-1, prefer="processes" if long_job else "threads", return_as="generator")
    chunk = min(_CHUNK, -(-len(paths) // (4 * joblib.cpu_count())))
    jobs = (joblib.delayed(_fill_rows)(target, row, paths[row : row + chunk]) for row in range(0, len(paths), chunk))
    rows: list[tuple[str, str, str | None]] = []
    with progress_bar("Decoding images") as update:
        for finished in workers(jobs):
            rows += finished
            update(len(rows) / len(paths))
    return _Index(
        fingerprint=fingerprint,
        seconds_per_image=seconds_per_image,
        file_digests=[row[0] for row in rows],
        pixel_digests=[row[1] for row in rows],
        failures={index: row[2] for index, row in enumerate(rows) if row[2] is not None},
    )


def _fill_rows(target: Path, first: int, paths: list[str]) -> list[tuple[str, str, str | None]]:
    pixels = np.asarray(np.load(target, mmap_mode="r+"))
    _, height, width, _ = pixels.shape
    rows: list[tuple[str, str, str | None]] = []
    for row, path in enumerate(paths, first):
        try:
            content = Path(path).read_bytes()
            pixels[row] = resize(decode(io.BytesIO(content), max(height, width)), height, width)
        except (OSError, UnreadableImageError) as error:
            rows.append(("", "", getattr(error, "strerror", None) or str(error)))
        else:
            rows.append((digest(content), digest(pixels[row].tobytes()), None))
    return rows
