"""Dividing images into training, validation and test parts."""

from collections import defaultdict
from collections.abc import Sequence

from archloom.data.folders import Part

# The share of the images that is held out, and the most that is worth holding out.
_HELD_OUT: dict[Part, tuple[float, int]] = {"test": (0.15, 10_000), "validation": (0.10, 3_000)}


def assign_parts(labels: Sequence[str], given: Sequence[Part], digests: Sequence[str]) -> dict[Part, list[int]]:
    """The indices in each part. A part that was not given is drawn from the training images, class by class.

    The draw follows the pixel digests, which are as good as random, so every run on the same images has the same
    split whatever their names. Identical images stay on one side: a given validation or test image that also stands
    in an earlier part is left out.
    """
    parts: dict[Part, list[int]] = {"train": [], "validation": [], "test": []}
    earlier: set[str] = set()
    for part, members in parts.items():
        members += [index for index, each in enumerate(given) if each == part and digests[index] not in earlier]
        earlier.update(digests[index] for index in members)

    copies = defaultdict(list)
    for index in parts["train"]:
        copies[digests[index]].append(index)
    groups_by_class = defaultdict(list)
    for _, group in sorted(copies.items()):
        groups_by_class[min(labels[index] for index in group)].append(group)

    missing = [part for part in _HELD_OUT if not parts[part]]
    parts["train"] = []
    for groups in groups_by_class.values():
        in_class = len(groups)
        for part in missing:
            share, most = _HELD_OUT[part]
            wanted = max(1, round(in_class * min(share, most / len(copies))))
            for _ in range(min(wanted, len(groups) - 1)):  # the last image of a class is for training
                parts[part] += groups.pop()
        parts["train"] += [index for group in groups for index in group]
    return {part: sorted(members) for part, members in parts.items()}
