"""Labelled images in the cache, at whatever size a network asks for."""

import tempfile
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from archloom.errors import ArchloomError
from archloom.inference.images import resize
from archloom.storage import cache_folder, require_room


class PixelStore:
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self._reduced: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def sampling_source(self, size: int, rows: np.ndarray) -> np.ndarray:
        """An array whose `rows` give the resize rule's image of `size` under plain bilinear sampling.

        Enlarging is such sampling already. Reducing needs antialiasing, so it is done once an image and kept.
        """
        if max(self.pixels.shape[1:3]) <= size:
            return self.pixels
        if size not in self._reduced:
            require_room(cache_folder("scratch"), len(self.pixels) * size * size * 3)
            with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
                mapped = np.memmap(file, np.uint8, "w+", shape=(len(self.pixels), size, size, 3))
            self._reduced[size] = np.asarray(mapped), np.zeros(len(self.pixels), bool)
        reduced, ready = self._reduced[size]
        for row in rows[~ready[rows]]:
            reduced[row] = resize(Image.fromarray(self.pixels[row]), size, size)
        ready[rows] = True
        view = reduced.view()
        view.flags.writeable = False  # like the cache itself, so that one compiled kernel reads both
        return view


@dataclass(frozen=True)
class ImageSet:
    store: PixelStore
    rows: np.ndarray
    labels: np.ndarray
    classes: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> "ImageSet":
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def __add__(self, other: "ImageSet") -> "ImageSet":
        return replace(self, rows=np.r_[self.rows, other.rows], labels=np.r_[self.labels, other.labels])

    @property
    def native_size(self) -> int:
        return max(self.store.pixels.shape[1:3])

    def hold_out(self, share: float, most: int) -> tuple["ImageSet", "ImageSet"]:
        """A sample that depends on the images alone, and the rest."""
        if len(self) < 4:
            raise ArchloomError(f"This method cannot both train and score on {len(self)} training images. Add images.")
        held = self.sample(min(max(2, int(share * len(self))), most), seed=0)
        return held, self[~np.isin(self.rows, held.rows)]

    def evened(self) -> "ImageSet":
        """With the images of a class repeated by the root of how much rarer it is than the average class."""
        counts = np.bincount(self.labels, minlength=self.classes).clip(1)
        repeats = np.sqrt(counts.mean() / counts).round().clip(1).astype(int)
        return self[np.repeat(np.arange(len(self)), repeats[self.labels])]

    def sample(self, count: int, seed: int) -> "ImageSet":
        """Up to `count` images in random order, with the classes in proportion."""
        rng = np.random.default_rng(seed)
        position = np.empty(len(self))
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            position[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
        return self[rng.permutation(np.argsort(position)[:count])]
