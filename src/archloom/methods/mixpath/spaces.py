"""The scale of a built-in space that suits the budget."""

from archloom.errors import ArchloomError
from archloom.methods.mixpath.settings import MixPathSettings
from archloom.networks.paths.architecture import MultiPath
from archloom.searching.context import SearchContext
from archloom.searching.scaling import Scaler

# Largest size, width and depth, in order of cost.
_MOBILE_LADDER = (
    (16, 0.1, 1), (32, 0.1, 1), (32, 0.2, 1), (32, 0.35, 1), (48, 0.35, 1), (64, 0.35, 1), (64, 0.5, 1), (96, 0.5, 1),
    (96, 0.75, 1), (128, 0.75, 1), (128, 1, 1), (128, 1, 2), (160, 1, 2), (192, 1, 3), (224, 1, 3), (224, 1.25, 4),
    (224, 1.6, 4),
)  # fmt: skip
_PAPER_SIZE = 32


def ladder(space: str, context: SearchContext, settings: MixPathSettings) -> list[MultiPath]:
    """The space's skeletons in order of cost. The papers' spaces have only one."""
    most = settings.paths or (4 if space == "nb101" else 2)
    base = MultiPath.model_validate(
        {"space": space, "most": most, "classes": context.images.classes, "size": _PAPER_SIZE}
    )
    if not space.startswith("mobile"):
        if settings.depth:
            raise ArchloomError(f"The space {space} has a fixed depth. Leave mixpath.depth out.")
        return [base.replace(size=context.size or _PAPER_SIZE, width=settings.width or 1.0)]
    largest = max(16, context.images.native_size)
    skeletons = (
        base.replace(
            size=context.size or min(size, largest), width=settings.width or float(width), depth=settings.depth or depth
        )
        for size, width, depth in _MOBILE_LADDER
    )
    return list({skeleton.model_dump_json(): skeleton for skeleton in skeletons}.values())


def fitted_skeleton(skeletons: list[MultiPath], context: SearchContext) -> MultiPath:
    """The largest skeleton in which a typical sub-network fits, so that the limits leave something to choose."""
    if len(skeletons) == 1:
        return skeletons[0]
    # The winner inherits the supernet's training, so it has the time of both.
    seconds = context.search_seconds and context.search_seconds + (context.training_seconds or 0)
    return Scaler(context, context.scratch_cost(seconds)).largest(skeletons)
