"""Scoring sub-networks with the supernet's weights: the inner loop of the search."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.backends.backend import Backend
from archloom.capacity import cache_bytes
from archloom.data.batches import in_batches, make_batch
from archloom.data.images import ImageSet
from archloom.nn.choice import Choice, Selection, ShadowNorm
from archloom.nn.layers import trained_norms
from archloom.searching.supernet import Supernet
from archloom.training.evaluation import averaging_norms

_BATCH = 64
_CACHE_BYTES = 1 << 30


class Score(NamedTuple):
    accuracy: float
    likelihood: float  # the geometric mean probability of the true class: less noisy, so it is what the search raises


@dataclass(frozen=True)
class _Activations:
    calibration: list[Tensor]
    held_out: list[Tensor]

    @property
    def bytes(self) -> int:
        return sum(each.nbytes for each in (*self.calibration, *self.held_out))


class Scorer:
    """Scores on held-out images, after the norms are reset and averaged over training images.

    A plain `nn.Sequential` is run stage by stage, and a stage whose decisions so far have been seen is not run again.
    """

    def __init__(self, supernet: Supernet, calibration: ImageSet | None, held_out: ImageSet, backend: Backend) -> None:
        """Without `calibration`, the norms keep their statistics from training."""
        self._choices, self._backend = supernet.choices, backend
        network = supernet.network
        self._stages = list(network) if type(network) is nn.Sequential else [network]
        self._norms = [trained_norms(stage) if calibration else [] for stage in self._stages]
        self._decided_by: list[list[int]] = []
        names: set[str] = set()
        for stage in self._stages:
            names |= {layer.name for layer in stage.modules() if isinstance(layer, Choice | ShadowNorm)}
            self._decided_by.append([at for at, name in enumerate(self._choices.names) if name in names])

        def batches(images: ImageSet) -> list[Tensor]:
            return [make_batch(each, supernet.size, device=backend.device) for each in in_batches(images, _BATCH)]

        self._images = _Activations(batches(calibration) if calibration else [], batches(held_out))
        self._labels = torch.from_numpy(held_out.labels).to(backend.device)
        self._cache = OrderedDict[Any, _Activations]()

    @contextmanager
    def running(self) -> Iterator[Callable[[Selection], Score]]:
        """Yields the function that scores. The supernet gets its own statistics back afterwards."""
        network = self._choices.network
        with self._backend.running(network.eval()), torch.no_grad():
            statistics = [buffer.clone() for buffer in network.buffers()]
            try:
                yield self._measure
            finally:
                self._cache.clear()
                for buffer, earlier in zip(network.buffers(), statistics, strict=True):
                    buffer.copy_(earlier)

    def _measure(self, selection: Selection) -> Score:
        logits = torch.cat(self._outputs(selection).held_out).float()
        accuracy = int((logits.argmax(1) == self._labels).sum()) / len(logits)
        return Score(accuracy, float((-F.cross_entropy(logits, self._labels)).exp().nan_to_num()))

    def _outputs(self, selection: Selection) -> _Activations:
        self._choices.select(selection)
        keys = [(stage, *(selection[at] for at in positions)) for stage, positions in enumerate(self._decided_by)]
        known = max((stage for stage, key in enumerate(keys) if key in self._cache), default=-1)
        activations = self._cache[keys[known]] if known >= 0 else self._images
        for stage in range(known + 1, len(keys)):
            layer = self._stages[stage]
            with averaging_norms(self._norms[stage]):
                calibration = [layer(_guarded(batch)) for batch in activations.calibration]
            activations = _Activations(calibration, [layer(_guarded(batch)) for batch in activations.held_out])
            if isinstance(activations.held_out[0], Tensor):
                self._cache[keys[stage]] = activations
        for key in reversed(keys):  # the earlier a stage, the more networks share it
            if key in self._cache:
                self._cache.move_to_end(key)
        while sum(each.bytes for each in self._cache.values()) > cache_bytes(_CACHE_BYTES):
            self._cache.popitem(last=False)
        return activations


def _guarded(batch: Any) -> Any:
    """A stage may begin by working in place, which must not reach the cache."""
    return batch.clone() if isinstance(batch, Tensor) else batch
