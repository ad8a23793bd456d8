"""Which methods search in a run on images, and for how long."""

from collections.abc import Sequence
from dataclasses import replace

from archloom.methods.assemble.method import BlockAssembly
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.catalogue import METHODS
from archloom.methods.contract import Method
from archloom.methods.given import GivenArchitecture
from archloom.networks.hub import UnreachableWeightsError
from archloom.run.stage import State
from archloom.searching.context import SearchContext
from archloom.searching.own import OwnNetwork
from archloom.targets.budget import LATENCY_MARGIN

_OFFLINE = "No pretrained weights could be downloaded, so the network is trained from scratch and is less accurate."
_CRAMPED = "The limits leave room for little or nothing of a pretrained model, so networks from scratch compete."
_AMPLE = "There are enough images and time for networks from scratch to compete."


class AutoState(State):
    key = "auto"
    methods: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # on why these
    training_seconds: float | None = None  # that their searches leave


def choose_methods(context: SearchContext) -> tuple[dict[str, Method], list[str]]:
    """The run's methods by name, and what the user should know about the choice."""
    request = context.run.request
    if request.architecture is not None:
        return {GivenArchitecture.name: GivenArchitecture(context, request.architecture)}, []
    if request.method != "auto":
        return {request.method: _make(request.method, [request.method], context)}, []
    state = context.run.track(AutoState)
    if not state.methods:
        assembly, state.methods, state.notes = _choose(context)
        if assembly:
            state.training_seconds = context.training_seconds
            return {assembly.name: assembly}, []
        state.training_seconds = context.run.plan.training_seconds(state.methods)
    context = replace(context, training_seconds=state.training_seconds)
    return {name: _make(name, state.methods, context) for name in state.methods}, list(state.notes)


def _choose(context: SearchContext) -> tuple[Method | None, tuple[str, ...], tuple[str, ...]]:
    """Block assembly if it searches alone, ready made; the names of the methods; and the notes.

    Of the networks from scratch, plain convolutions shrink furthest and learn soonest. MixPath needs data and time.
    """
    policy, has_own_zoo = context.policy.auto, context.run.request.settings(AssembleSettings).zoo is not None
    is_large = len(context.images) >= policy.ample_images
    try:
        assembly = _make("assemble", ["assemble"], context)
    except UnreachableWeightsError as error:
        if has_own_zoo:
            raise
        is_ample = is_large and _has_time_for(context.policy.search.modest_training_cost, context)
        return None, ("mixpath" if is_ample else "relational",), (f"{_OFFLINE} {error}",)
    assert isinstance(assembly, BlockAssembly)
    if context.budget.exceeded_by(assembly.smallest(), LATENCY_MARGIN):
        return None, ("relational",), (_CRAMPED,)
    if not has_own_zoo and _has_time_for(assembly.space.cost(deepest := assembly.deepest()).training_cost, context):
        if deepest.last.stop <= policy.fewest_units:
            return None, ("assemble", "relational"), (_CRAMPED,)
        if is_large:
            return None, ("assemble", "mixpath"), (_AMPLE,)
    return assembly, ("assemble",), ()


def _has_time_for(training_cost: float, context: SearchContext) -> bool:
    """Whether a network with this training cost could be trained well from scratch."""
    seconds = context.run.plan.seconds_left
    epoch = context.throughput.training_seconds(training_cost, context.training_images)
    epochs = context.run.request.epochs if seconds is None else seconds / epoch
    return (epochs or 0) >= context.policy.auto.ample_epochs


def _make(name: str, among: Sequence[str], context: SearchContext) -> Method:
    run, listing = context.run, METHODS[name]
    context = replace(context, search_seconds=run.plan.search_seconds(name, among))
    if run.own_space is not None:
        size = context.size or max(8, min(context.images.native_size, 224))
        return listing.make(context, OwnNetwork(run.own_space, context.images.classes, size))
    default = "" if run.request.from_ else next(iter(listing.spaces), "")  # a reused supernet has its own
    return listing.make(context, run.request.space or default)
