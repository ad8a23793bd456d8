"""The base of everything that changes while a run goes on, and that its journal saves."""

from typing import ClassVar

from pydantic import ConfigDict

from archloom.storage import Value


class Mutable(Value):
    """A record that is changed in place, and validated with each assignment."""

    model_config = ConfigDict(frozen=False, validate_assignment=True, ser_json_inf_nan="constants")


class State(Mutable):
    """The decisions and progress of one stage, method or task; see `Run.track`. Every field has a default.

    Many decisions come from timing and would not come out the same again, so a resumed run reads them here.
    """

    key: ClassVar[str]  # its name in the journal
