"""Networks from a user's own space. Their code stays with the user; only the decisions are stored."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Literal

import torch
from torch import nn

from archloom.errors import ArchloomError
from archloom.networks.architecture import Architecture
from archloom.networks.idioms import LIBRARIES, allow_idioms
from archloom.nn.choice import Choices
from archloom.storage import digest

UserSpace = nn.Module | Callable[[int], nn.Module]  # a network with choices, or what makes one for a class count


def _fresh_copy(space: UserSpace, classes: int) -> nn.Module:
    cure = "A space is a name, an nn.Module, or a function from the number of classes to one."
    if isinstance(space, nn.Module):
        return copy.deepcopy(space).cpu()
    try:
        inspect.signature(space).bind(classes)
    except TypeError:
        raise ArchloomError(cure) from None
    if not isinstance(network := space(classes), nn.Module):
        raise ArchloomError(cure)
    return network.cpu()


def instantiate(space: UserSpace, classes: int, size: int) -> nn.Module:
    """A new supernet of the space, on the CPU and with any lazy layers initialised."""
    network = allow_idioms(_fresh_copy(space, classes).float())
    if any(map(nn.parameter.is_lazy, network.parameters())):
        choices = Choices(network)
        choices.select(choices.everything)
        with torch.no_grad():
            network.eval()(torch.zeros(2, 3, size, size))
    return network


def fingerprint(space: UserSpace) -> str:
    """A text that tells one space from another, by its layers and the code of their `forward`."""
    with torch.random.fork_rng(devices=[]):
        network = _fresh_copy(space, classes=2)
    own = [type(each).forward for each in network.modules() if not type(each).__module__.startswith(LIBRARIES)]
    code = [(each.co_code, each.co_names, each.co_consts) for each in (inspect.unwrap(f).__code__ for f in own)]
    described = re.sub(r"<code object .*?>|0x[0-9a-f]+", "", f"{network}{code}")
    return f"{type(network).__name__} with digest {digest(described.encode())}"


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
        choices = Choices(instantiate(space, self.classes, self.size))
        return choices.freeze(choices.selection(self.decisions)).eval()

    def describe(self) -> str:
        decided = ", ".join(f"{name}={'+'.join(labels)}" for name, labels in self.decisions.items())
        return f"{self.space}({decided}) at {self.size} px"
