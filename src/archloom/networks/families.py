"""Opening an architecture of any family."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, ValidationError
from torch import nn

from archloom.errors import ArchloomError
from archloom.networks.architecture import Architecture
from archloom.networks.assembly import Assembly
from archloom.networks.cells.darts import Darts
from archloom.networks.cells.nb201 import Nb201
from archloom.networks.custom import Custom, UserSpace
from archloom.networks.paths.architecture import MultiPath
from archloom.networks.relational.architecture import Relational
from archloom.storage import Document

_MOST_PARAMETERS = 500_000_000
_FAMILIES: dict[str, type[Architecture]] = {
    family.model_fields["family"].default: family for family in (Assembly, Darts, Nb201, MultiPath, Relational, Custom)
}


class _Header(Document):
    model_config = ConfigDict(extra="ignore")

    family: Literal[tuple(_FAMILIES)] = "assembly"  # type: ignore[valid-type]


def as_architecture(record: Mapping[str, Any]) -> Architecture:
    try:
        return _FAMILIES[record["family"]].model_validate(record)
    except (KeyError, ValidationError) as error:
        raise ArchloomError("The run's record of an architecture has been altered, and cannot be read.") from error


def read_architecture(path: Path) -> Architecture:
    return _FAMILIES[_Header.read(path).family].read(path)


def build_network(architecture: Architecture, space: UserSpace | None) -> nn.Module:
    """Builds an architecture that came from a file, and refuses one so large that it could exhaust the memory."""
    total = 0
    refusal = ArchloomError(f"This architecture has over {_MOST_PARAMETERS:,} parameters, the most that are built.")

    def count(layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        """Counts a parameter before it is filled, so that its memory has not been touched."""
        nonlocal total
        if (total := total + parameter.numel()) > _MOST_PARAMETERS:
            raise refusal

    if isinstance(architecture, Custom):
        return architecture.build(space)
    if isinstance(architecture, Relational) and 4 * max(architecture.stages) ** 2 > _MOST_PARAMETERS:
        raise refusal  # its masks, which are as large, would come before the first parameter
    with nn.modules.module.register_module_parameter_registration_hook(count):
        return architecture.build()
