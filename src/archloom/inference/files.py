"""Image files: which names they have, and where they lie."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Formats that Pillow may lack are listed too, so that such files are reported and not overlooked.
_SUFFIXES = frozenset(
    f".{name}"
    for name in "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)

type Folder = tuple[str, ...]  # below a root


class Packed(NamedTuple):
    """An image file within a larger file."""

    name: str
    pack: Path
    start: int
    length: int

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        with self.pack.open("rb") as file:
            file.seek(self.start)
            return file.read(self.length)


type ImageFile = Path | Packed


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _SUFFIXES


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(root: Path) -> Iterator[tuple[Folder, list[str]]]:
    """Each folder with the names of its files, in name order. Follows links, but not round a loop."""

    def below(here: str, folder: Folder, ancestors: frozenset[str]) -> Iterator[tuple[Folder, list[str]]]:
        real, files, folders = os.path.realpath(here), list[str](), list[str]()
        if real in ancestors:
            return
        with os.scandir(here) as listing:
            for entry in listing:
                if not is_clutter(entry.name):
                    # The entry's own test raises on a link that points to itself.
                    is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
                    if entry.is_symlink() and not (os.path.exists(entry.path) or is_image_name(entry.name)):  # noqa: PTH110
                        yield (*folder, entry.name), []  # perhaps to a disk that is not mounted
                    else:
                        (folders if is_folder else files).append(entry.name)
        yield folder, sorted(files)
        for name in sorted(folders):
            yield from below(f"{here}/{name}", (*folder, name), ancestors | {real})

    return below(str(root), (), frozenset())


def find_images(root: Path) -> list[Path]:
    return [root.joinpath(*folder, name) for folder, names in walk(root) for name in names if is_image_name(name)]
