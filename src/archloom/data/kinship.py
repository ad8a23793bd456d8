"""Which images belong together: copies, near-copies and the members of a group. Together they form a family."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from archloom.data.listing import Entry
from archloom.data.near_copies import Thumbnails, connected, find_near_copies


@dataclass(frozen=True)
class Kinship:
    entries: Sequence[Entry]
    records: np.ndarray  # one for each entry
    near_pairs: np.ndarray  # of entries

    @cached_property
    def copies(self) -> np.ndarray:
        """For each image, the first with the same pixels."""
        return first_alike(self.records["pixel_digest"])

    @cached_property
    def scenes(self) -> np.ndarray:
        """For each image, the first that it is linked to through copies and near-copies."""
        return self._linked(self.copies, self.near_pairs)

    @cached_property
    def families(self) -> np.ndarray:
        """For each image, the first that it is linked to through copies, near-copies and groups."""
        firsts: dict[str, int] = {}
        pairs = [(at, firsts.setdefault(entry.group, at)) for at, entry in enumerate(self.entries) if entry.group]
        return self._linked(self.scenes, np.array(pairs, int).reshape(-1, 2))

    def _linked(self, firsts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        return connected(len(firsts), firsts[pairs])[firsts]

    def labelled_copies(self, labels: np.ndarray) -> np.ndarray:
        """For each image, a number that it shares with those that have the same pixels and the same label."""
        return self.copies * (labels.max() + 1) + labels

    def of_any(self, marked: np.ndarray) -> np.ndarray:
        """Which images are in a family with a marked one."""
        return np.isin(self.families, self.families[marked])


def first_alike(values: np.ndarray) -> np.ndarray:
    """For each value, the index of the first that equals it."""
    _, firsts, kinds = np.unique(values, return_index=True, return_inverse=True)
    return firsts[kinds]


def near_pairs(records: np.ndarray, fingerprints: np.ndarray, labels: np.ndarray, thumbnails: Thumbnails) -> np.ndarray:
    """Pairs of near-copies, as indices. Exact copies are searched once, in an order that ignores the files' names."""
    order = np.lexsort((labels, records["pixel_digest"]))
    digests = records["pixel_digest"][order]
    distinct = order[np.r_[True, digests[1:] != digests[:-1]]]
    return distinct[find_near_copies(fingerprints[distinct], labels[distinct], lambda rows: thumbnails(distinct[rows]))]
