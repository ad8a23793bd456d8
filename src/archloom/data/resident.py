"""A cache of images on the training device, already reduced in size, for as many as there is room."""

import weakref

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from archloom.capacity import cache_bytes, total_memory
from archloom.data.store import PixelStore

CPU = torch.device("cpu")
_HOST_BYTES, _SHARE_OF_A_GPU = 512 << 20, 0.3


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on the device. They go through pinned memory, so that the host does not wait for a GPU."""
    tensor = torch.as_tensor(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class _Shelf:
    """The cached images of one shape on one device, in the order in which they were first wanted."""

    def __init__(self, rows: int, shape: tuple[int, int], device: torch.device) -> None:
        self.slots, self.used = np.full(rows, -1, np.int32), 0
        self.pixels = torch.empty(0, *shape, 3, dtype=torch.uint8, device=device)

    def add(self, rows: np.ndarray, pixels: Tensor, capacity: int) -> None:
        if capacity > len(self.pixels):
            earlier, self.pixels = self.pixels, self.pixels.new_empty(capacity, *self.pixels.shape[1:])
            self.pixels[: self.used] = earlier[: self.used]
        count = min(len(rows), len(self.pixels) - self.used)
        self.pixels[self.used : self.used + count] = pixels[:count]
        self.slots[rows[:count]] = np.arange(self.used, self.used + count)
        self.used += count


_shelves = weakref.WeakKeyDictionary[PixelStore, dict[tuple[tuple[int, int], torch.device], _Shelf]]()


def sampling_source(store: PixelStore, rows: np.ndarray, size: int, device: torch.device = CPU) -> Tensor:
    """The rows' pixels on the device, such that plain bilinear sampling to `size` gives what `resize` does.

    Enlarging is such sampling already. Reducing needs antialiasing, so it is done here.
    """
    shape = store.shape if max(store.shape) <= size else (size, size)
    shelves = _shelves.setdefault(store, {})
    if (shape, device) not in shelves:
        shelves[shape, device] = _Shelf(len(store), shape, device)
    shelf = shelves[shape, device]
    slots = shelf.slots[rows].astype(np.int64)
    if not (is_new := slots < 0).any():
        return shelf.pixels.index_select(0, to_device(slots, device))

    new_rows, repeats = np.unique(rows[is_new], return_inverse=True)
    fresh, capacity = _reduced(to_device(store.read(new_rows), device), shape), len(shelf.pixels)
    if shelf.used + len(fresh) > capacity:
        most, capacity = min(len(store), _room(device) // fresh[0].nbytes), 4 * (shelf.used + len(fresh))
        capacity = capacity if 2 * capacity < most else most  # growing holds the old and the new at once
        others = [key for key in shelves if key[1] == device and key[0] != shape]
        while others and sum(shelves[key].pixels.nbytes for key in others) + capacity * fresh[0].nbytes > _room(device):
            del shelves[others.pop(0)]
    known = shelf.pixels.index_select(0, to_device(slots[~is_new], device))
    shelf.add(new_rows, fresh, capacity)
    slots[~is_new], slots[is_new] = np.arange(len(known)), len(known) + repeats
    return torch.cat([known, fresh]).index_select(0, to_device(slots, device))


def _room(device: torch.device) -> int:
    return int(_SHARE_OF_A_GPU * total_memory(device)) if device.type == "cuda" else cache_bytes(_HOST_BYTES)


def _reduced(pixels: Tensor, shape: tuple[int, int]) -> Tensor:
    """The pixels resized with antialiasing: within one grey level of Pillow's result, and several times as fast."""
    if pixels.shape[1:3] == shape:
        return pixels
    images = pixels.permute(0, 3, 1, 2)
    reduced = F.interpolate(images if images.is_cpu else images.float(), shape, mode="bilinear", antialias=True)
    return (reduced if images.is_cpu else reduced.round().to(torch.uint8)).permute(0, 2, 3, 1)
