"""What every selection of a supernet would cost, from one pass through it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from archloom.nn.choice import Choice, Choices, Selection, Zero
from archloom.targets.catalogue import DEFAULT_TARGET
from archloom.targets.contract import Target
from archloom.targets.cost import Cost
from archloom.targets.counting import MACS_PER_ACTIVATION, counting_macs
from archloom.targets.vectors import LATENCY, MACS, PARAMS, TRAINING_COST, Limits, as_cost

_WRITTEN, _DEPTHWISE_MACS, _PASSED, _LAYERS = range(2, 6)  # what is counted, after parameters and MACs
_FREE_IN_THE_EXPORT = (nn.Identity, nn.BatchNorm2d, nn.Flatten, Zero)
_TIMED_SAMPLES = 4

Conditions = tuple[int, ...]  # the options that a part of the network lies within, as flat indices


class ChoiceCosts:
    """The cost model of a supernet. Counts are sums over the active options. Latency is fitted to a few exports."""

    def __init__(self, choices: Choices, size: int, target: Target = DEFAULT_TARGET) -> None:
        self.choices, self.size, self._target = choices, size, target
        terms = _count_by_conditions(choices, size)
        always, deepest = choices.offered.size, max(map(len, terms))
        self._conditions = np.array([each + (always,) * (deepest - len(each)) for each in terms])
        self._features = np.stack(list(terms.values()))
        self._ms: np.ndarray | None = None

    def _total(self, probabilities: np.ndarray) -> np.ndarray:
        return np.append(probabilities, 1)[self._conditions].prod(1) @ self._features

    def expected(self, probabilities: np.ndarray) -> np.ndarray:
        """The expected cost vector, given the probability that each option is active."""
        total = self._total(probabilities)
        latency = 0 if self._ms is None else total @ self._ms
        return np.array([total[PARAMS], total[MACS], latency, total[MACS] + MACS_PER_ACTIVATION * total[_WRITTEN]])

    def vector(self, selection: Selection) -> np.ndarray:
        return self.expected(self.choices.indicate(selection))

    def cost(self, selection: Selection) -> Cost:
        return as_cost(self.vector(selection))

    def prices(self) -> np.ndarray:
        """What each option adds to each cost when the others are equally likely: names × options × costs."""
        uniform = self.choices.offered / self.choices.offered.sum(1, keepdims=True)
        steps = np.eye(uniform.size).reshape(-1, *uniform.shape)
        added = np.stack([self.expected(uniform + step) for step in steps]) - self.expected(uniform)
        return added.reshape(*uniform.shape, -1)

    def priced(self, limits: Limits, samples: Callable[[np.ndarray], list[Selection]]) -> np.ndarray:
        """One price for each option under these limits: names × options.

        If latency is limited, it is fitted first. `samples` gets each option's training cost, and gives the selections
        to time, the cheapest first.
        """
        if LATENCY in limits.metrics:
            self._fit_latency(samples(self.prices()[..., TRAINING_COST]))
        return limits.price(self.prices())

    def _fit_latency(self, selections: list[Selection]) -> None:
        """Times the first few. The first, which is the cheapest, is fitted best, as refusals rest on it."""
        samples = list(dict.fromkeys(selections))[: 1 + _TIMED_SAMPLES]
        measured = np.array([self._target.measure(self.choices.freeze(each), self.size).latency_ms for each in samples])
        relative = np.stack([self._total(self.choices.indicate(each)) for each in samples]) / measured[:, None]
        weights, scale = np.r_[10, np.ones(len(samples) - 1)], relative.max(0) + 1e-9
        # With so few samples, a slight pull towards equal parts keeps one feature from explaining everything.
        pull = 0.05 * np.eye(len(scale))
        system = np.vstack([relative / scale * weights[:, None], pull])
        self._ms = nnls(system, np.r_[weights, pull.sum(1) / len(scale)])[0] / scale


@torch.no_grad()
def _count_by_conditions(choices: Choices, size: int) -> dict[Conditions, np.ndarray]:
    terms = defaultdict[Conditions, np.ndarray](lambda: np.zeros(_LAYERS + 1))
    within: list[int] = []
    counted = 0

    def settle() -> np.ndarray:
        nonlocal counted
        term, now = terms[tuple(sorted(set(within)))], macs()
        term[MACS], counted = term[MACS] + now - counted, now
        return term

    def count(layer: nn.Module, _: object, output: object) -> None:
        term = settle()
        if isinstance(output, Tensor) and not any(layer.children()) and not isinstance(layer, _FREE_IN_THE_EXPORT):
            term[_WRITTEN if isinstance(layer, nn.Conv2d | nn.Linear) else _PASSED] += output.numel()
            term[_LAYERS] += 1
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                term[_DEPTHWISE_MACS] += output.numel() * layer.weight[0].numel()

    def counting_outputs(choice: Choice, first: int) -> object:
        def outputs(*inputs: object, **named: object) -> list[Tensor]:
            results = []
            for index, option in enumerate(choice.options):
                settle()
                within.append(first + index)
                results.append(option(*inputs, **named))
                within.pop()
            return results

        return outputs

    def first_option(choice: Choice) -> int:
        return choices.names.index(choice.name) * choices.offered.shape[1]

    def count_parameters(layer: nn.Module, conditions: frozenset[int]) -> None:
        for parameter in layer.parameters(recurse=False):
            terms[tuple(sorted(conditions))][PARAMS] += parameter.numel() * ((conditions, parameter) not in seen)
            seen.add((conditions, parameter))
        for index, child in enumerate(layer.options if isinstance(layer, Choice) else layer.children()):
            count_parameters(
                child, conditions | {first_option(layer) + index} if isinstance(layer, Choice) else conditions
            )

    network, seen = choices.network.eval(), set[tuple[frozenset[int], Tensor]]()
    count_parameters(network, frozenset())
    choices.select(choices.everything)
    with ExitStack() as undo, counting_macs() as macs:
        for layer in network.modules():
            undo.enter_context(layer.register_forward_hook(count))
            if isinstance(layer, Choice):
                vars(layer)["outputs"] = counting_outputs(layer, first_option(layer))
                undo.callback(vars(layer).pop, "outputs")
        network(torch.zeros(1, 3, size, size, device=next(network.parameters()).device))
    return terms
