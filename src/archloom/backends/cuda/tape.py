"""A step as a sequence of CUDA graphs, with branches where a supernet chooses.

A small network's step is thousands of short kernels, and Python takes longer to launch them than the GPU to run them.
A CUDA graph launches many at once, but always the same ones. So a supernet's step is recorded once with every option,
and cut into a graph for each option and for each stretch between choices. A replay skips the options that are not
active. All graphs share their memory, which is safe because they always run in the order of the recording.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from archloom.backends.patching import patched
from archloom.nn.choice import Choice, ShadowNorm

Path = frozenset[tuple[str, Hashable]]  # the arms that lead to a place, each with the name of its decision


class Part(Protocol):
    def replay(self) -> None: ...


class Capture(Protocol):
    """Records what the device is given between two calls."""

    def begin(self) -> None: ...

    def end(self) -> Part | None:
        """None if there was nothing."""


@dataclass(frozen=True, slots=True)
class _Branch:
    taken: Callable[[], Iterable[Any]]
    arms: dict[Any, list[Part]]

    def replay(self) -> None:
        for arm in self.taken():
            for part in self.arms[arm]:
                part.replay()


@dataclass(frozen=True)
class _Decision:
    name: str
    taken: Callable[[], Sequence[Any]]  # in the order of the arms
    is_exclusive: bool


def _decision_of(layer: Choice | ShadowNorm) -> _Decision:
    if isinstance(layer, Choice):
        return _Decision(layer.name, lambda: sorted(layer.active), layer.most == 1)
    return _Decision(f"norm after {layer.name}", lambda: (layer.label,), True)


class Tape:
    """Without a `capture` it is a rehearsal: everything runs at once, and nothing is kept."""

    def __init__(self, capture: Capture | None) -> None:
        self._capture, self._parts = capture, list[Part]()
        self.path: Path = frozenset()

    @property
    def is_rehearsal(self) -> bool:
        return self._capture is None

    def replay(self) -> None:
        for part in self._parts:
            part.replay()

    @contextmanager
    def recording(self, network: nn.Module) -> Iterator[None]:
        choices = {layer: layer.active for layer in network.modules() if isinstance(layer, Choice)}
        shadows = [layer for layer in network.modules() if isinstance(layer, ShadowNorm)]
        with (
            patched({each: partial(self._options, each) for each in choices}, "outputs"),
            patched({each: partial(self._choose, each, dict(each.norms)) for each in shadows}),
            torch.autograd.set_multithreading_enabled(False),  # a capture must end in the thread that began it
            self._capturing(),
        ):
            try:
                for choice in choices:  # a cell leaves out the edges that look absent
                    choice.active = tuple(range(len(choice.options)))
                yield
            finally:
                for choice, active in choices.items():
                    choice.active = active

    @contextmanager
    def _capturing(self) -> Iterator[None]:
        self._begin()
        try:
            yield
        finally:
            self._end()

    def branch[Arm: Hashable](
        self, taken: Callable[[], Iterable[Arm]], arms: Iterable[Arm], record: Callable[[Arm], object]
    ) -> None:
        """Records each arm. A replay runs those that `taken` gives then."""
        self._end()
        outer, branch = self._parts, _Branch(taken, {})
        outer.append(branch)
        try:
            for arm in arms:
                self._parts = branch.arms[arm] = []
                with self._capturing():
                    record(arm)
        finally:
            self._parts = outer
            self._begin()

    def summed[Arm: Hashable](
        self, decision: _Decision, arms: Iterable[Arm], run: Callable[[Arm], list[Tensor]]
    ) -> list[Tensor]:
        """Tensors that, in a replay, hold the sums of what `run` gives for the arms that are taken."""
        totals, kept, outer = list[Tensor](), dict[Arm, list[Tensor]](), self.path

        def gather(arm: Arm, is_first: bool) -> None:
            for total, result in zip(totals, kept[arm], strict=True):
                total.copy_(result) if is_first else total.add_(result)

        def record(arm: Arm) -> None:
            self.path = outer | {(decision.name, arm)}
            kept[arm] = run(arm)
            self.path = outer
            totals[:] = totals or map(torch.empty_like, kept[arm])
            if decision.is_exclusive:
                gather(arm, True)
                del kept[arm]

        self.branch(decision.taken, arms, record)
        if kept:
            self.branch(
                lambda: [(arm, at == 0) for at, arm in enumerate(decision.taken())],
                itertools.product(kept, (True, False)),
                lambda arm: gather(*arm),
            )
        return totals

    def _options(self, choice: Choice, *inputs: Any, **named: Any) -> list[Tensor]:
        return [self._choose(choice, dict(enumerate(choice.options)), *inputs, **named)]

    def _choose(self, layer: Choice | ShadowNorm, arms: dict[Any, nn.Module], *inputs: Any, **named: Any) -> Tensor:
        arguments, structure = pytree.tree_flatten((inputs, named))
        # Autograd must come back here for the options' weights, also where no input needs a gradient.
        anchor = torch.empty(0, requires_grad=True)
        return _Choosing.apply(self, _decision_of(layer), arms, structure, anchor, *arguments)

    def _begin(self) -> None:
        if self._capture:
            self._capture.begin()

    def _end(self) -> None:
        if self._capture and (part := self._capture.end()):
            self._parts.append(part)


def arms_taken(network: nn.Module) -> Callable[[], Path]:
    """A function that says which arms a replay would take now."""
    decisions = [_decision_of(layer) for layer in network.modules() if isinstance(layer, Choice | ShadowNorm)]
    distinct = {decision.name: decision for decision in decisions}.values()
    return lambda: frozenset((decision.name, arm) for decision in distinct for arm in decision.taken())


class _Choosing(torch.autograd.Function):
    """Gives each arm an autograd graph of its own, so that its backward pass can be recorded apart."""

    @staticmethod
    def forward(
        ctx: Any, tape: Tape, decision: _Decision, arms: dict[Any, nn.Module], structure: Any, _: Tensor, *given: Any
    ) -> Tensor:
        ctx.tape, ctx.decision, ctx.passes = tape, decision, {}

        def run(arm: Any) -> list[Tensor]:
            with torch.enable_grad():
                own = [each.detach().requires_grad_() if _needs_gradient(each) else each for each in given]
                inputs, named = pytree.tree_unflatten(own, structure)
                ctx.passes[arm] = (own, output := arms[arm](*inputs, **named))
            return [output.detach()]

        return tape.summed(decision, arms, run).pop()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        def run(arm: Any) -> list[Tensor]:
            own, output = ctx.passes.pop(arm)
            if output.requires_grad:
                output.backward(gradient)
            return [torch.zeros_like(each) if each.grad is None else each.grad for each in filter(_needs_gradient, own)]

        gradients = ctx.tape.summed(ctx.decision, list(ctx.passes), run)
        return *[None] * 5, *(gradients.pop(0) if is_needed else None for is_needed in ctx.needs_input_grad[5:])


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad
