"""The files below a folder or in an archive, and finding among them the image that a table's cell names."""

import fnmatch
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path

from archloom.data.listing import part_named_in
from archloom.errors import ArchloomError
from archloom.inference.files import Folder, is_image_name


class Tree:
    def __init__(
        self,
        root: Path,
        folders: Iterable[tuple[Folder, list[str]]] = (),
        ignore: Sequence[str] = (),
        read: Callable[[str], bytes] | None = None,
    ) -> None:
        """`folders` gives each folder with its file names. `read` returns a file's bytes, by default from the disk."""
        self.root, self.read = root, read or (lambda path: (root / path).read_bytes())
        self.images: dict[Folder, list[str]] = {}  # the file names in each folder that has any
        self.others: list[str] = []  # the paths of all other files
        self.empty: list[Folder] = []  # the folders with no image of their own
        self._indices: dict[int, dict[str, list[str]]] = {}
        unused = set(ignore)

        def is_ignored(path: Folder) -> bool:
            matching = _matching(ignore, path)
            unused.difference_update(matching)
            return bool(matching)

        for folder, names in folders:
            if ignore and is_ignored(folder):
                continue
            kept = [name for name in names if not is_ignored((*folder, name))] if ignore else names
            if images := list(filter(is_image_name, kept)):
                self.images[folder] = images
            else:
                self.empty.append(folder)
            if len(images) < len(kept):
                self.others.extend("/".join((*folder, name)) for name in kept if not is_image_name(name))
        self.image_count = sum(map(len, self.images.values()))
        if unused:
            raise ArchloomError(f"Nothing in {root} matches --ignore {unused.pop()}. Correct it, or leave it out.")

    def paths(self) -> Iterator[str]:
        return (path for folder in self.images for path in self.paths_in(folder))

    def paths_in(self, folder: Folder) -> list[str]:
        start = "".join(f"{name}/" for name in folder)
        return [start + name for name in self.images[folder]]

    def find(self, cell: str, table: str = "") -> str | None:
        """The first image that a cell of the table may mean, or None."""
        return next(iter(self.named_by(cell, table)), None)

    def named_by(self, cell: str, table: str, row: Callable[[], Iterable[str]] = tuple) -> list[str]:
        """The images that a cell of a table may mean; more than one only if nothing tells them apart.

        A cell may lack its folders or its suffix, or have folders of another machine. Among files of that name, the
        one wins whose path agrees furthest, that lies below the table, or whose folder the row or the table names.
        """
        wanted, here = as_posix(cell), posixpath.dirname(table)
        *folders, name = _plain(wanted).removesuffix(".0").split("/")  # as pandas may write a number
        if len(found := self._ending_in(name)) < 2:
            return found
        if (exact := posixpath.normpath(posixpath.join(here, wanted))) in self._all:
            return [exact]
        depth = 1
        while depth <= len(folders) and len(found) > 1 and (closer := self._ending_in(*folders[-depth:], name)):
            found, depth = closer, depth + 1
        if depth == 1:
            found = [path for each in set(map(_plain, row())) for path in self._ending_in(each, name)] or found
        part = part_named_in(table)

        def fit(path: str) -> tuple[bool, ...]:
            is_in_its_part = part is not None and part_named_in(posixpath.dirname(path)) == part
            return path.startswith(f"{here}/"), is_in_its_part, posixpath.basename(wanted) in path

        fits = list(map(fit, found))
        best = max(fits)
        return [path for path, each in zip(found, fits, strict=True) if each == best]

    @cached_property
    def _all(self) -> set[str]:
        return set(self.paths())

    def _ending_in(self, *tail: str) -> list[str]:
        """The images whose last folders and name, with or without its suffix, are these."""
        if (index := self._indices.get(depth := len(tail))) is None:
            index = self._indices[depth] = defaultdict(list)
            for folder, names in self.images.items():
                start = _plain("/".join((*folder, "")[-depth:]))
                for name, path in zip(map(_plain, names), self.paths_in(folder), strict=True):
                    index[start + name].append(path)
                    index[start + name.rpartition(".")[0]].append(path)
        return index.get("/".join(tail), [])

    def other_kinds(self) -> Counter[str]:
        """How many files of each suffix are no images."""
        return Counter(posixpath.splitext(path)[1].lower() for path in self.others)


def shared_folders(one: str, other: str) -> int:
    """How many folders two paths have in common, counted from the file upwards."""
    return len(posixpath.commonprefix([_plain(path).split("/")[-2::-1] for path in (one, other)]))


def as_posix(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def _plain(name: str) -> str:
    """The name in composed lower case, as tables are typed in any case and names from macOS are decomposed."""
    return unicodedata.normalize("NFC", name).lower()


def _matching(patterns: Sequence[str], path: Folder) -> list[str]:
    """The patterns that match any run of names within the path. One that starts with ./ matches at the top only."""
    runs = ["/".join(path[start:end]) for start, end in combinations(range(len(path) + 1), 2)]
    runs += ["/".join((".", *path[: end + 1])) for end in range(len(path))]
    return [each for each in patterns if fnmatch.filter(runs, each.replace("\\", "/").rstrip("/"))]
