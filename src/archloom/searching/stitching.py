"""Scoring and starting assemblies without training: stitches by least squares, then a ridge probe on the features."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from archloom.backends.backend import Backend
from archloom.backends.choosing import moved
from archloom.backends.cpu.backend import keeping_freed_memory
from archloom.capacity import cache_bytes
from archloom.data.batches import in_batches, make_batch
from archloom.data.images import ImageSet
from archloom.networks.assembly import AssembledNetwork, Assembly, Block
from archloom.networks.donors import Donor
from archloom.networks.stitch import Shape, Stitch
from archloom.nn.layers import Normalise
from archloom.searching.context import SearchContext
from archloom.searching.routes import Route
from archloom.training.evaluation import adapt_norms
from archloom.training.recipes import FINE_TUNING
from archloom.training.ridge import RidgeProbe

_SIZES = (32, 48, 64, 80, 96, 112, 128, 160, 192, 224)
_MOST_ENLARGEMENT = 7  # pretrained filters expect things to be large
_BATCH = 64
_DEPTH_POWER, _TYPICAL_UNITS = 0.3, 10  # the power was chosen on CIFAR-10 and beans
_CACHE_BYTES, _KEPT_HEAD_ROWS = 1 << 30, 10_000
_LEAST_STITCH_IMAGES, _ROWS_PER_CHANNEL = 128, 20


class Scorer:
    """Routes that begin alike share the work on their common front. Norms keep their donors' statistics."""

    def __init__(self, donors: Mapping[str, Donor], images: ImageSet, backend: Backend) -> None:
        self.donors, self.images, self._backend = donors, images, backend
        self._labels = torch.from_numpy(images.labels)
        self._batches = list(in_batches(images, _BATCH))
        self._units: dict[nn.Module, nn.Module] = {}
        self._stitches: dict[Route, Stitch] = {}
        self._heads: dict[Route, tuple[float, tuple[Tensor, Tensor]]] = {}  # spares the finalists another pass
        self._cache: OrderedDict[tuple[Route, int], Tensor] = OrderedDict()
        self._cached_bytes = 0

    @contextmanager
    def running(self, device: torch.device) -> Iterator[Callable[[Sequence[Route]], list[float]]]:
        self._backend = moved(self._backend, device)
        with keeping_freed_memory():
            yield self.scores
        self._forget_outputs()

    def scores(self, routes: Sequence[Route]) -> list[float]:
        """The probe's score, with its odds raised for depth: fine-tuning adds more to a deeper network."""
        scores, probes = [], self.probes(routes)
        for route, probe in zip(routes, probes, strict=True):
            units, probability = sum(block.stop - block.start for block in route.blocks), probe.score()
            raised = probability * (units / _TYPICAL_UNITS) ** _DEPTH_POWER
            scores.append(raised / (raised + 1 - probability))
        for at in {int(np.argmax(scores)), len(routes) - 1}:  # the longest may be a whole model
            self._heads[routes[at]] = (scores[at], probes[at].head(FINE_TUNING.label_smoothing))
        while len(self._heads) * self.images.classes > _KEPT_HEAD_ROWS:
            del self._heads[min(self._heads, key=lambda each: self._heads[each][0])]
        return scores

    @torch.no_grad()
    def probes(self, routes: Sequence[Route]) -> list[RidgeProbe]:
        """A probe for each of some routes that differ only in where they stop, shortest first, from one pass."""
        pooled: list[list[Tensor]] = [[] for _ in routes]
        with self._backend.running(self._units_behind(routes[-1])), self._backend.autocast():
            for batch in range(len(self._batches)):
                for features, route in zip(pooled, routes, strict=True):
                    shape = self._shape(route.size, route.last.donor, route.last.stop)
                    features.append(shape.pool(self._output(route, batch)))
        return [RidgeProbe(torch.cat(features), self._labels, self.images.classes) for features in pooled]

    def initialise(self, assembly: Assembly, context: SearchContext) -> AssembledNetwork:
        """The assembly's network, which already classifies as well as its probe."""
        network = assembly.build(self.donors)
        self._start(network, Route(assembly.size, assembly.blocks))
        self._forget_outputs()
        adapt_norms(network, context.images, assembly.size, context.backend)
        return network

    @torch.no_grad()
    def _start(self, network: AssembledNetwork, route: Route) -> None:
        """Give a newly built network its fitted stitches, and the probe as its head."""
        known = self._heads.get(route)
        weight, bias = known[1] if known else self.probes([route])[0].head(FINE_TUNING.label_smoothing)
        for position, stitch in enumerate(network.stitches, 1):
            entered = Route(route.size, route.blocks[: position + 1])
            stitch.load_state_dict(self._stitch(entered.stopping_at(entered.last.start + 1)).state_dict())
        network.head.linear.load_state_dict({"weight": weight, "bias": bias})

    def _forget_outputs(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def _shape(self, size: int, donor: str, cut: int) -> Shape:
        return self.donors[donor].chain(size).shapes[cut - 1]

    def _unit(self, size: int, donor: str, index: int) -> nn.Module:
        original = self.donors[donor].chain(size).units[index]
        if original not in self._units:
            self._units[original] = copy.deepcopy(original).eval()
        return self._units[original]

    def _units_behind(self, route: Route) -> nn.Module:
        """The route's units, and the earlier ones of its donors, which give the stitches their targets."""
        return nn.ModuleList(self._unit(route.size, b.donor, index) for b in route.blocks for index in range(b.stop))

    def _output(self, route: Route, batch: int) -> Tensor:
        if (route, batch) in self._cache:
            self._cache.move_to_end((route, batch))
            return self._cache[route, batch]
        last = route.last
        if last.stop - last.start > 1:
            inputs = self._output(route.stopping_at(last.stop - 1), batch)
        elif len(route.blocks) > 1:
            inputs = self._stitch(route)(self._output(Route(route.size, route.blocks[:-1]), batch))
        else:
            record = self.donors[last.donor].record
            with self._backend.running(normalise := Normalise(record.mean, record.std)):
                inputs = normalise(make_batch(self._batches[batch], route.size, device=self._backend.device))
        output = self._unit(route.size, last.donor, last.stop - 1)(inputs)
        self._remember(route, batch, output)
        return output

    def _remember(self, route: Route, batch: int, output: Tensor) -> None:
        room = cache_bytes(_CACHE_BYTES)
        while self._cache and self._cached_bytes + output.nbytes > room:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        self._cache[route, batch] = output
        self._cached_bytes += output.nbytes
        if output.nbytes * len(self._batches) > room / 24:
            self._cache.move_to_end((route, batch), last=False)  # large early maps go first

    def _stitch(self, route: Route) -> Stitch:
        """The stitch into the last block, which must be one unit long."""
        if route not in self._stitches:
            size, rear = route.size, route.last
            front, own_front = Route(size, route.blocks[:-1]), Route(size, (Block(rear.donor, 0, rear.start),))
            source, target = (self._shape(size, each.last.donor, each.last.stop) for each in (front, own_front))
            images = max(_LEAST_STITCH_IMAGES, _ROWS_PER_CHANNEL * source.channels // target.side**2)
            batches = range(min(images // _BATCH, len(self._batches)))
            stitch = Stitch(source, target).to(self._backend.device)
            maps = [torch.cat([self._output(each, batch) for batch in batches]).float() for each in (front, own_front)]
            with torch.autocast(self._backend.device.type, enabled=False):  # least squares needs all the digits
                stitch.fit(*maps)
            self._stitches[route] = stitch
        return self._stitches[route]


def initialise_without_search(
    assembly: Assembly, donors: Mapping[str, Donor], context: SearchContext
) -> AssembledNetwork:
    images = context.images.sample(context.policy.search.head_images, context.seed)
    return Scorer(donors, images, context.backend).initialise(assembly, context)


def useful_sizes(native_size: int) -> list[int]:
    """The input sizes at which to try pretrained blocks on images of this size."""
    return [size for size in _SIZES if size <= max(_MOST_ENLARGEMENT * native_size, _SIZES[0])]
