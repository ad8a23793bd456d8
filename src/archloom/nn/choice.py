"""Search spaces as ordinary networks that hold named choices."""

import copy
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from archloom.errors import ArchloomError

type Decisions = Mapping[str, Sequence[str]]  # for each name, the labels of the active options
type Selection = tuple[tuple[int, ...], ...]  # the same by position, in the order of `Choices.names`
NormKey = Literal["single", "count", "set"]


class Choice(nn.Module):
    """Alternatives with outputs of one shape, of which 1 to `most` are active and summed.

    Choices with the same name share one decision and keep their own weights.
    """

    def __init__(self, name: str, options: Mapping[str, nn.Module] | Sequence[nn.Module], most: int = 1) -> None:
        super().__init__()
        labelled = options if isinstance(options, Mapping) else dict(enumerate(options))
        if not isinstance(name, str) or not all(isinstance(option, nn.Module) for option in labelled.values()):
            raise ArchloomError('A Choice takes a name and modules, as in Choice("mix", {"skip": nn.Identity(), ...}).')
        if not 1 <= most <= len(labelled):
            raise ArchloomError(f"Choice {name!r} has {len(labelled)} options, so most={most} is not possible.")
        self.name, self.labels, self.most = name, tuple(map(str, labelled)), most
        self.options = nn.ModuleList(labelled.values())
        self.active: tuple[int, ...] = (0,)
        self.probe: Tensor | None = None  # see `probed_sum`

    def outputs(self, *inputs: Any, **named: Any) -> list[Tensor]:
        return [self.options[index](*inputs, **named) for index in self.active]

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        return probed_sum([(output, self.probe) for output in self.outputs(*inputs, **named)])

    def extra_repr(self) -> str:
        return f"{self.name!r}, labels={self.labels}, most={self.most}"


class Zero(nn.Module):
    """The option of no connection."""

    def __init__(self, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, maps: Tensor) -> Tensor:
        return torch.zeros_like(maps if self.stride == 1 else maps[..., :: self.stride, :: self.stride])


class Sum(nn.ModuleList):
    """What a choice with several active options freezes into."""

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        return functools.reduce(operator.add, (path(*inputs, **named) for path in self))


class ShadowNorm(nn.Module):
    """A batch norm after the choice called `name`. MixPath gives it one copy for each number of active options."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.name = name
        self.key: NormKey = "single"
        self.norms = nn.ModuleDict({"all": nn.BatchNorm2d(channels)})
        self.active: tuple[int, ...] = (0,)

    def split(self, key: NormKey, sets: Iterable[tuple[int, ...]]) -> None:
        original, self.key = self.current(), key
        self.norms = nn.ModuleDict({label: copy.deepcopy(original) for label in dict.fromkeys(map(self._label, sets))})

    def _label(self, active: tuple[int, ...]) -> str:
        return {"single": "all", "count": str(len(active)), "set": "_".join(map(str, active))}[self.key]

    def current(self) -> nn.Module:
        return self.norms[self._label(self.active)]

    def forward(self, maps: Tensor) -> Tensor:
        return self.current()(maps)


class Choices:
    """All the choices of a supernet, by name. It selects their options, and freezes a selection into a network."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.members = defaultdict[str, list[Choice]](list)
        self.shadows = [layer for layer in network.modules() if isinstance(layer, ShadowNorm)]
        for layer in network.modules():
            if isinstance(layer, Choice):
                self.members[layer.name].append(layer)
        if not self.members:
            raise ArchloomError("The space holds no archloom.nn.Choice, so there is nothing to search.")
        for name, members in self.members.items():
            if len({(each.labels, each.most) for each in members}) > 1:
                raise ArchloomError(f"The choices named {name!r} share a decision, so they need the same options.")
        if orphans := {shadow.name for shadow in self.shadows} - set(self.members):
            raise ArchloomError(f"A ShadowNorm follows {min(orphans)!r}, but no Choice has that name.")
        self._deciders: list[Choice | ShadowNorm] = [*self.shadows, *itertools.chain(*self.members.values())]
        self.names = list(self.members)
        self.labels = [members[0].labels for members in self.members.values()]
        self.most = [members[0].most for members in self.members.values()]
        self.everything: Selection = tuple(tuple(range(len(labels))) for labels in self.labels)
        self.offered = self.indicate(self.everything) > 0
        first_options = [members[0].options for members in self.members.values()]
        zeros = [tuple(at for at, each in enumerate(options) if isinstance(each, Zero)) for options in first_options]
        self.absent = self.indicate(tuple(zeros)) > 0

    def select(self, selection: Selection) -> None:
        by_name = dict(zip(self.names, selection, strict=True))
        for layer in self._deciders:
            vars(layer)["active"] = by_name[layer.name]  # a module's own __setattr__ is slow

    def sets(self, position: int) -> list[tuple[int, ...]]:
        """Every legal set of active options, the smaller first."""
        options, sizes = range(len(self.labels[position])), range(1, self.most[position] + 1)
        return [active for size in sizes for active in itertools.combinations(options, size)]

    def middling(self) -> Selection:
        """A fixed selection that takes the choices' sets in turn, from the middle on."""
        sets = [self.sets(position) for position in range(len(self.names))]
        return tuple(each[(len(each) // 2 + position // 2) % len(each)] for position, each in enumerate(sets))

    def indicate(self, selection: Selection) -> np.ndarray:
        """Ones at the active options, in a table of names by options."""
        table = np.zeros((len(self.names), max(map(len, self.labels))))
        for position, active in enumerate(selection):
            table[position, list(active)] = 1
        return table

    def decisions(self, selection: Selection) -> dict[str, tuple[str, ...]]:
        rows = zip(self.names, self.labels, selection, strict=True)
        return {name: tuple(labels[index] for index in active) for name, labels, active in rows}

    def selection(self, decisions: Decisions) -> Selection:
        if differing := set(decisions) ^ set(self.names):
            raise ArchloomError(f"The architecture and the space do not match: only one has {min(differing)!r}.")
        for name, labels, most in zip(self.names, self.labels, self.most, strict=True):
            if not set(decisions[name]) <= set(labels) or not 1 <= len(set(decisions[name])) <= most:
                raise ArchloomError(f"{name!r} takes 1 to {most} of {list(labels)}, not {list(decisions[name])}.")
        rows = zip(self.names, self.labels, strict=True)
        return tuple(tuple(sorted({labels.index(label) for label in decisions[name]})) for name, labels in rows)

    def freeze(self, selection: Selection) -> nn.Module:
        """A copy of the selected part of the network, with its weights and without any choice."""
        self.select(selection)
        replaced: dict[int, Any] = {}  # deepcopy takes what it finds here in place of a copy

        def visit(layer: nn.Module) -> None:
            if id(layer) in replaced:
                return
            if isinstance(layer, ShadowNorm):
                replaced[id(layer)] = copy.deepcopy(layer.current(), replaced)
                return
            kept = [layer.options[i] for i in layer.active] if isinstance(layer, Choice) else list(layer.children())
            for child in kept:
                visit(child)
            if isinstance(layer, Choice):
                paths = copy.deepcopy(kept, replaced)
                replaced[id(layer)] = Sum(paths) if len(paths) > 1 else paths[0] if paths else Zero()

        visit(self.network)
        return copy.deepcopy(self.network, replaced)


def probed_sum(parts: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
    """The sum of the outputs in (output, probe) pairs.

    With G the gradient of the sum, a probe's gradient is ⟨G, output⟩, and then the sum of G if it has a second entry.
    Those are the derivatives with respect to a factor of one and an offset of zero, which need not be applied.
    """
    outputs, probes = zip(*parts, strict=True)
    if all(probe is None for probe in probes):
        return functools.reduce(operator.add, outputs)
    return _ProbedSum.apply(*outputs, *probes)


class _ProbedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        outputs, probes = tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]
        ctx.save_for_backward(*outputs)
        ctx.lengths = [0 if probe is None else len(probe) for probe in probes]
        # Always a new tensor, as the next layer may work in place.
        total = outputs[0].clone() if len(outputs) == 1 else outputs[0] + outputs[1]
        for output in outputs[2:]:
            total += output
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        flat = _flat(gradient)
        rest = [flat.sum()] if max(ctx.lengths) > 1 else []
        for_probes = [
            torch.stack([flat @ _flat(output), *rest]) if length else None
            for output, length in zip(ctx.saved_tensors, ctx.lengths, strict=True)
        ]
        return *[gradient] * len(for_probes), *for_probes


def _flat(maps: Tensor) -> Tensor:
    """The values as one float32 vector. For float32 with channels last, that takes no copy."""
    return maps.movedim(min(1, maps.dim() - 1), -1).reshape(-1).float()
