"""Images that are not files of their own are copied once into a pack: one file that holds their bytes end to end."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO

from archloom.data.listing import Entry, Listing
from archloom.errors import ArchloomError
from archloom.storage import Document, cache_folder, digest

MOST_EXPANSION, ALWAYS_ALLOWED_BYTES = 200, 1 << 30


class Pack:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.content = file, hashlib.sha256()

    def add(self, image: bytes) -> tuple[int, int]:
        """Appends the image, and returns its start and length."""
        self.content.update(image)
        return self._file.tell(), self._file.write(image)


type Fill = Callable[[Pack], Listing]  # writes images into a pack and lists them; the pack becomes the root


class _Contents(Document):
    version: str
    entries: list[Entry]
    notes: list[str]
    labels_from: str


def packed(fill: Fill, name: str | None = None, version: str = "") -> Listing:
    """The listing of the pack that `fill` writes.

    A pack with a name is filled again only when its version changes. One without is named after its content.
    """
    import filelock  # a device that only predicts and evaluates does not have it

    folder = cache_folder("packs-1")
    if name is None:
        return _write(fill, folder, None)
    path = folder / digest(os.fsencode(name))
    index = path.with_suffix(".json")
    with filelock.FileLock(path.with_suffix(".lock")):
        contents = _Contents.cached(index) if path.exists() else None
        if contents and contents.version == f"{version} {path.stat().st_size}":
            return Listing(path, contents.entries, contents.notes, contents.labels_from)
        index.unlink(missing_ok=True)
        listing = _write(fill, folder, path)
        found = {"entries": listing.entries, "notes": listing.notes, "labels_from": listing.labels_from}
        _Contents.model_validate({"version": f"{version} {path.stat().st_size}", **found}).write(index)
    return listing


def _write(fill: Fill, folder: Path, path: Path | None) -> Listing:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch) / "pack"
        with draft.open("wb") as file:
            listing = fill(pack := Pack(file))
            file.flush()
            os.fsync(file.fileno())
        target = path or folder / pack.content.hexdigest()[:20]
        # A pack that is left untouched keeps its decoded images.
        if path or not target.exists() or target.stat().st_size != draft.stat().st_size:
            draft.replace(target)
    return replace(listing, root=target)


def refuse_a_bomb(archive: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * archive.stat().st_size):
        raise ArchloomError(
            f"{archive} unpacks to more than {MOST_EXPANSION} times its size, which images do not. "
            "If you trust it, unpack it yourself."
        )
