"""The files below a folder or in an archive, and finding among them the image that a table's cell names."""

import fnmatch
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from archloom.data.listing import part_named_in
from archloom.errors import ArchloomError
from archloom.inference.files import Folder, is_image_name


@dataclass(frozen=True)
class Tree:
    root: Path  # as the user gave it
    images: dict[Folder, list[str]]  # the file names in each folder that has any
    others: list[str]  # the paths of all other files
    empty: list[Folder]  # the folders with no image of their own
    read: Callable[[str], bytes]
    _indices: dict[int, dict[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        root: Path,
        folders: Iterable[tuple[Folder, list[str]]],
        read: Callable[[str], bytes],
        ignore: Sequence[str] = (),
    ) -> Tree:
        """A pattern in `ignore` is matched against each path, and against every run of names within it."""
        tree, used = cls(root, {}, [], [], read), set[str]()

        def is_ignored(path: Folder) -> bool:
            tails = ["/".join(path[start:end]) for end in range(1, len(path) + 1) for start in range(end)]
            matching = {each for each in ignore if fnmatch.filter(tails, _as_pattern(each)) or _is_from_top(each, path)}
            used.update(matching)
            return bool(matching)

        for folder, names in folders:
            if ignore and is_ignored(folder):
                continue
            kept = [name for name in names if not is_ignored((*folder, name))] if ignore else names
            if images := list(filter(is_image_name, kept)):
                tree.images[folder] = images
            else:
                tree.empty.append(folder)
            if len(images) < len(kept):
                tree.others.extend("/".join((*folder, name)) for name in kept if not is_image_name(name))
        if unused := set(ignore) - used:
            raise ArchloomError(f"Nothing in {root} matches --ignore {unused.pop()}. Correct it, or leave it out.")
        return tree

    def paths(self) -> Iterator[str]:
        return (path for folder in self.images for path in self.paths_in(folder))

    def paths_in(self, folder: Folder) -> list[str]:
        start = "".join(f"{name}/" for name in folder)
        return [start + name for name in self.images[folder]]

    def has(self, cell: str) -> bool:
        return bool(self.named_by(cell, ""))

    def named_by(self, cell: str, table: str, row: Callable[[], Iterable[str]] = tuple) -> list[str]:
        """The images that a cell of a table may mean; more than one only if nothing tells them apart.

        A cell may lack its folders or its suffix, or have folders of another machine. Among files of that name, the
        one wins whose path agrees furthest, that lies below the table, or whose folder the row or the table names.
        """
        wanted, here = posixpath.normpath(cell.replace("\\", "/")), posixpath.dirname(table)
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


def _plain(name: str) -> str:
    """Tables are typed in composed letters and any case, while names from macOS are decomposed on disk."""
    return unicodedata.normalize("NFC", name).lower()


def _as_pattern(text: str) -> str:
    return text.replace("\\", "/").rstrip("/")


def _is_from_top(pattern: str, path: Folder) -> bool:
    """./name matches at the top only."""
    return any(fnmatch.fnmatch("/".join((".", *path[:end])), _as_pattern(pattern)) for end in range(1, len(path) + 1))
