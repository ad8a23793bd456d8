"""Cells by name or as text, on the skeletons of their papers."""

import math

from pydantic import ValidationError

from archloom.errors import ArchloomError
from archloom.networks.cells.darts import Darts
from archloom.networks.cells.genotype import CellGenes, Genotype
from archloom.networks.cells.graph import Edge
from archloom.networks.cells.nb201 import BENCHMARK_SKELETON, Nb201
from archloom.networks.cells.skeleton import CellArchitecture
from archloom.storage import explain

_SHORT_NAMES = {
    "skip": "skip_connect", "max": "max_pool_3x3", "sep3": "sep_conv_3x3", "sep5": "sep_conv_5x5",
    "dil3": "dil_conv_3x3", "dil5": "dil_conv_5x5",
}  # fmt: skip
LARGEST_SMALL_IMAGE = 64


def _cell(text: str) -> CellGenes:
    nodes = [[edge.split() for edge in node.split(",")] for node in text.split(";")]
    return CellGenes.of(tuple(tuple(Edge(_SHORT_NAMES[name], int(source)) for name, source in node) for node in nodes))


GENOTYPES = {
    "gdas-v1": Genotype(
        _cell("skip 0, skip 1; skip 0, sep5 2; sep3 3, skip 0; sep5 4, sep3 3"),
        _cell("sep5 0, sep3 1; sep5 2, sep5 1; dil5 2, sep3 1; sep5 0, sep5 1"),
    ),
    "gdas-f1": Genotype(_cell("skip 0, skip 1; skip 0, sep3 2; skip 0, sep3 2; skip 0, sep3 2"), None),
    "darts-v2": Genotype(
        _cell("sep3 0, sep3 1; sep3 0, sep3 1; sep3 1, skip 0; skip 0, dil3 2"),
        _cell("max 0, max 1; skip 2, max 1; max 0, skip 2; skip 2, max 1"),
    ),
}
_IMAGENET_WIDTHS = {"gdas-v1": 50, "gdas-f1": 52}


def names_a_cell(text: str) -> bool:
    return text.lower() in GENOTYPES or text.lstrip().startswith(("|", "Genotype("))


def halvings_to(side: int, size: int) -> int:
    """How often to halve an image of `size` to bring it nearest to `side`."""
    return max(0, round(math.log2(size / side)))


def published_network(
    text: str, classes: int, native_size: int, size: int | None, **skeleton: int | None
) -> CellArchitecture:
    """The CIFAR network for small images and the ImageNet one for large, unless `width` or `depth` say otherwise."""
    chosen = {name: value for name, value in skeleton.items() if value is not None}
    is_nb201 = text.lstrip().startswith("|")
    size = size or (32 if is_nb201 or native_size <= LARGEST_SMALL_IMAGE else 224)
    common = {"classes": classes, "size": size, "halvings": halvings_to(32, size), **chosen}
    try:
        if is_nb201:
            return Nb201.model_validate({**BENCHMARK_SKELETON, "cell": text, **common})
        width, depth = (36, 6) if size <= LARGEST_SMALL_IMAGE else (_IMAGENET_WIDTHS.get(text.lower(), 48), 4)
        genotype = str(GENOTYPES.get(text.lower(), text))
        return Darts.model_validate({"width": width, "depth": depth, "genotype": genotype, **common})
    except ValidationError as error:
        raise ArchloomError(f"Cannot build this network. {explain(error)}.") from None
