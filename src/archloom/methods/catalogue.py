"""The list of methods. Reading it needs no torch, so a mistake in a request is reported at once."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.gdas.settings import GDAS_SPACES, RECURRENT, GdasSettings
from archloom.methods.mixpath.settings import MIXPATH_SPACES, MixPathSettings
from archloom.methods.relational.settings import RELATIONAL_SPACES, RelationalSettings
from archloom.run.request import MethodSettings

if TYPE_CHECKING:
    from archloom.methods.contract import Method
    from archloom.searching.context import SearchContext
    from archloom.searching.own import OwnNetwork


@dataclass(frozen=True)
class Listing:
    implementation: str  # as module:class
    settings: type[MethodSettings] | None = None
    spaces: tuple[str, ...] = ()  # the first is the default; a method without any chooses among pretrained weights
    own_spaces: bool = False  # whether it can search a user's own

    def make(self, context: SearchContext, space: str | OwnNetwork) -> Method:
        return resolve_name(self.implementation)(context, space)


METHODS = {
    "assemble": Listing("archloom.methods.assemble.method:BlockAssembly", AssembleSettings),
    "finetune": Listing("archloom.methods.assemble.method:WholeModels", AssembleSettings),
    "gdas": Listing("archloom.methods.gdas.method:Gdas", GdasSettings, (*GDAS_SPACES, RECURRENT), own_spaces=True),
    "mixpath": Listing("archloom.methods.mixpath.method:MixPath", MixPathSettings, MIXPATH_SPACES, own_spaces=True),
    "relational": Listing("archloom.methods.relational.method:RelationalSearch", RelationalSettings, RELATIONAL_SPACES),
}
