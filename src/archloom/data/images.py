"""Labelled images in the cache."""

from dataclasses import dataclass, replace

import numpy as np

from archloom.data.store import PixelStore
from archloom.errors import ArchloomError


@dataclass(frozen=True)
class ImageSet:
    store: PixelStore
    rows: np.ndarray
    labels: np.ndarray
    classes: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | np.ndarray) -> ImageSet:
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def __add__(self, other: ImageSet) -> ImageSet:
        return replace(self, rows=np.r_[self.rows, other.rows], labels=np.r_[self.labels, other.labels])

    @property
    def native_size(self) -> int:
        return max(self.store.shape)

    def hold_out(self, share: float, most: int) -> tuple[ImageSet, ImageSet]:
        """A held-out sample and the rest. The sample depends on the images alone, and on no seed."""
        if len(self) < 4:
            raise ArchloomError(f"This method cannot both train and score on {len(self)} training images. Add images.")
        held = self.sample(min(max(2, int(share * len(self))), most), seed=0)
        return held, self[~np.isin(self.rows, held.rows)]

    def of_classes(self, classes: np.ndarray) -> ImageSet:
        """The images of these classes alone, which are numbered anew."""
        kept = self[np.isin(self.labels, classes)]
        return replace(kept, labels=np.searchsorted(np.sort(classes), kept.labels), classes=len(classes))

    def evened(self) -> ImageSet:
        """The set with rare classes oversampled, each by the square root of how much rarer it is than the average."""
        counts = np.bincount(self.labels, minlength=self.classes).clip(1)
        repeats = np.sqrt(counts.mean() / counts).round().clip(1).astype(int)
        return self[np.repeat(np.arange(len(self)), repeats[self.labels])]

    def by_class(self) -> list[np.ndarray]:
        """The indices of each class that has any."""
        order = np.argsort(self.labels, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1)

    def sample(self, count: int, seed: int) -> ImageSet:
        """Up to `count` images in random order, with the classes in proportion."""
        rng = np.random.default_rng(seed)
        position = np.empty(len(self))
        for members in self.by_class():
            position[members] = (rng.permutation(len(members)) + rng.random()) / len(members)
        return self[rng.permutation(np.argsort(position)[:count])]
