"""The donors of a search, and what each of their units costs on this machine."""

from collections.abc import Iterable
from functools import cache

import torch
from torch import nn

from archloom.errors import ArchloomError
from archloom.networks.donors import Donor, load_donor
from archloom.networks.hub import UnreachableWeightsError
from archloom.networks.stitch import Shape
from archloom.nn.layers import Normalise
from archloom.progress import say
from archloom.run.stage import State
from archloom.searching.context import SearchContext
from archloom.storage import Document, Value
from archloom.targets.contract import UnitTimer
from archloom.targets.cost import Cost
from archloom.targets.counting import count_layer
from archloom.targets.timings import timings_file

# Each donor joins the default zoo once the budget allows this many MACs; below that, only its first units would fit.
DEFAULT_ZOO = {
    "mobilenetv3_large_100.ra_in1k": 0,
    "mobilenetv3_small_100.lamb_in1k": 0,
    "mobilenetv4_conv_small.e2400_r224_in1k": 0,
    "mobilenetv2_100.ra_in1k": 0,
    "efficientnet_b0.ra_in1k": 0,
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": 150e6,
    "resnet18.a1_in1k": 300e6,
    "convnext_tiny.in12k_ft_in1k": 500e6,
}
_MACS_PER_MS, _MACS_PER_PARAMETER = 40e6, 200  # generous, as they only decide which donors are worth loading


class UnitTable(Value):
    shapes: list[Shape]
    counts: list[Cost]
    latency: list[float] | None = None  # as multiples of the reference model's


class _StoredTables(Document):
    by_size: dict[int, UnitTable]


class ZooState(State):
    key = "zoo"
    names: tuple[str, ...] = ()  # of the default donors that could be had


def load_zoo(names: Iterable[str] | None, context: SearchContext) -> dict[str, Donor]:
    """The named donors, or else those of the default zoo that suit the budget and can be had."""
    if names is not None:
        return {name: load_donor(name, downloading=context.run.clock.paused) for name in names}
    budget, state = context.budget, context.run.track(ZooState)
    limits = ((budget.macs, 1), (budget.latency_ms, _MACS_PER_MS), (budget.params, _MACS_PER_PARAMETER))
    allowed = min([context.affordable_cost, *(limit * in_macs for limit, in_macs in limits if limit is not None)])
    zoo, unreachable = dict[str, Donor](), dict[str, UnreachableWeightsError]()
    for name in state.names or [name for name, least in DEFAULT_ZOO.items() if least <= allowed]:
        try:
            zoo |= load_zoo([name], context)
        except UnreachableWeightsError as error:
            unreachable[name] = error
    if not zoo:
        raise unreachable.popitem()[1]
    if unreachable:
        context.run.note(f"Going on without {', '.join(unreachable)}. {next(iter(unreachable.values()))}")
    state.names = state.names or tuple(zoo)
    if context.size is not None:
        for name in list(zoo):
            try:
                zoo[name].chain(context.size)
            except ArchloomError:  # too small an image for this donor, which the user did not ask for
                del zoo[name]
    return zoo


def unit_tables(donor: Donor, sizes: list[int], context: SearchContext) -> dict[int, UnitTable]:
    """The donor's table for each size. It is measured on first use, and kept for this kind of machine."""
    timed, path = context.budget.latency_ms is not None, timings_file(f"{donor.record.model}-{context.target.name}")
    tables = stored.by_size if (stored := _StoredTables.cached(path)) else {}
    missing = [size for size in sizes if size not in tables or (timed and tables[size].latency is None)]
    if missing:
        say(f"Measuring {donor.record.model} (first use only)")
        with context.run.clock.paused("measuring pretrained blocks"):
            tables |= _measure(donor, missing, context.target.unit_timer() if timed else None)
            _StoredTables(by_size=tables).write(path)
    return {size: tables[size] for size in sizes}


def _measure(donor: Donor, sizes: list[int], timer: UnitTimer | None) -> dict[int, UnitTable]:
    tables, normalise = {}, Normalise(donor.record.mean, donor.record.std)
    stem = cache(lambda first: nn.Sequential(normalise, first))  # the timer knows a chain by its modules
    for size in sizes:
        chain, features, counts = donor.chain(size), torch.zeros(1, 3, size, size), []
        for unit in chain.units:
            unit_counts, features = count_layer(unit, features)
            counts.append(unit_counts)
        latency = timer([stem(chain.units[0]), *chain.units[1:]], size) if timer else None
        tables[size] = UnitTable(shapes=chain.shapes, counts=counts, latency=latency)
    return tables
