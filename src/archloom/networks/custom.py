"""Networks from a user's own space. Their code stays with the user; only the decisions are stored."""

import copy
import re
from collections.abc import Callable
from typing import Literal

import torch
from torch import nn

from archloom.errors import ArchloomError
from archloom.networks.architecture import Architecture
from archloom.nn.choice import Choices, Decisions
from archloom.storage import digest

UserSpace = nn.Module | Callable[[int], nn.Module]  # a network with choices, or what makes one for a class count


def instantiate(space: UserSpace, classes: int) -> nn.Module:
    network = copy.deepcopy(space) if isinstance(space, nn.Module) else space(classes) if callable(space) else None
    if not isinstance(network, nn.Module):
        raise ArchloomError("A space is a name, an nn.Module, or a function from the number of classes to one.")
    return network.cpu()


def fingerprint(space: UserSpace) -> str:
    """Tells one space from another by its layers."""
    with torch.random.fork_rng(devices=[]):
        network = instantiate(space, classes=2)
    layers = re.sub(r"0x[0-9a-f]+", "", repr(network))
    return f"{type(network).__name__} with digest {digest(layers.encode())}"


class Custom(Architecture):
    family: Literal["custom"] = "custom"
    space: str  # for people
    decisions: dict[str, tuple[str, ...]]

    def build(self, space: UserSpace | None = None) -> nn.Module:
        if space is None:
            raise ArchloomError(
                f"This network comes from the space {self.space}, whose code is not stored. "
                "Pass that space, as in archloom.load(run, space=...) or archloom.train(..., space=...)."
            )
        choices = Choices(instantiate(space, self.classes))
        return choices.freeze(choices.selection(self.decisions)).eval()

    def describe(self) -> str:
        decided = ", ".join(f"{name}={'+'.join(labels)}" for name, labels in self.decisions.items())
        return f"{self.space}({decided}) at {self.size} px"


class OwnNetwork:
    """A user's space, checked against the data."""

    def __init__(self, space: UserSpace, classes: int, size: int) -> None:
        self.space, self.classes, self.size = space, classes, size
        choices = self.choices()
        self._name = type(choices.network).__name__
        choices.select(choices.everything)  # so that a misfit shows now, and not when it is first drawn
        try:
            with torch.no_grad():
                logits = choices.network.eval()(torch.zeros(2, 3, size, size))
        except (RuntimeError, TypeError, ValueError) as error:
            raise ArchloomError(
                f"The space cannot run on images of 3×{size}×{size}: {error}\n"
                "The options of a Choice must give outputs of one shape, and `size` sets the images' side."
            ) from error
        if (shape := getattr(logits, "shape", None)) != (2, classes):
            found = type(logits).__name__ if shape is None else tuple(shape)
            raise ArchloomError(f"For 2 images and {classes} classes a space must give (2, {classes}), not {found}.")

    def choices(self) -> Choices:
        """Those of a fresh copy."""
        return Choices(instantiate(self.space, self.classes))

    def deciding(self, decisions: Decisions) -> Custom:
        return Custom.model_validate(
            {"size": self.size, "classes": self.classes, "space": self._name, "decisions": decisions}
        )
