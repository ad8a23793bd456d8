"""Opening an architecture of any family."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict
from torch import nn

from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.cells.darts import Darts
from archloom.networks.cells.nb201 import Nb201
from archloom.networks.custom import Custom, UserSpace
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.relational.architecture import Relational
from archloom.storage import Document

_FAMILIES: dict[str, type[Architecture]] = {
    family.model_fields["family"].default: family for family in (Assembly, Darts, Nb201, MultiPath, Relational, Custom)
}


class _Header(Document):
    model_config = ConfigDict(extra="ignore")

    family: Literal[tuple(_FAMILIES)] = "assembly"  # type: ignore[valid-type]


def as_architecture(record: Mapping[str, Any]) -> Architecture:
    return _FAMILIES[record["family"]].model_validate(record)


def read_architecture(path: Path) -> Architecture:
    return _FAMILIES[_Header.read(path).family].read(path)


def build_network(architecture: Architecture, space: UserSpace | None) -> nn.Module:
    return architecture.build(space) if isinstance(architecture, Custom) else architecture.build()
