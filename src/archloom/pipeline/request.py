"""What the user asked for, from arguments and a settings file, checked before any work starts."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from archloom.cost.budget import Budget
from archloom.data.layout import Layout
from archloom.errors import ArchloomError
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.gdas.settings import GDAS_SPACES, RECURRENT, GdasSettings
from archloom.methods.mixpath.settings import MIXPATH_SPACES, MixPathSettings
from archloom.methods.relational.settings import RELATIONAL_SPACES, RelationalSettings
from archloom.storage import Value, explain, is_file
from archloom.training.settings import TrainingSettings

_DEFAULT_TIME = "10m"
HARDWARE = {"device", "ray"}  # a run may go on elsewhere
GDAS_OVERRIDE = "gdas setting"  # in an identity; runs up to 0.4 did not record it
_LIMITS = ("latency", "params", "macs", "time")
_SPACES = {"gdas": (*GDAS_SPACES, RECURRENT), "mixpath": MIXPATH_SPACES, "relational": RELATIONAL_SPACES}


class Request(Layout):
    architecture: str | None = None  # set by `train`, which searches nothing
    method: Literal["auto", "assemble", "finetune", "gdas", "mixpath", "relational"] = "auto"
    space: str | None = None  # a built-in one
    own_space: str | None = None  # the fingerprint of the user's own
    from_: str | None = None  # a run whose supernet is searched again, or whose weights `train` starts from
    budget: Budget
    size: int | None = Field(default=None, ge=16, le=1024)
    epochs: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray: str | None = None
    search_only: bool = False
    assemble: AssembleSettings = AssembleSettings()
    gdas: GdasSettings = GdasSettings()
    mixpath: MixPathSettings = MixPathSettings()
    relational: RelationalSettings = RelationalSettings()
    training: TrainingSettings = TrainingSettings()

    def identity(self) -> dict[str, Any]:
        """What makes two commands the same run. Defaults are left out, so that new settings do not change it."""
        identity = self.model_dump(mode="json", exclude=HARDWARE, exclude_defaults=True)
        if self.gdas.preset or self.space == RECURRENT:
            identity[GDAS_OVERRIDE] = self.gdas.overriding_defaults(self.space)
        return identity


class SweepRequest(Layout):
    space: Literal[RELATIONAL_SPACES] = "mlp"  # type: ignore[valid-type]
    width: float = Field(default=1, ge=1 / 64, le=8)
    size: int | None = Field(default=None, ge=8, le=1024)
    epochs: int | None = Field(default=None, ge=1)
    seconds: float | None = None
    seeds: int = Field(default=1, ge=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    ray: str | None = None
    training: TrainingSettings = TrainingSettings()


Checked = TypeVar("Checked", bound=Value)


def make_request(budget: Budget | None, config: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Request:
    """Arguments win over the file; None stands for an argument that was not given."""
    settings = {} if config is None else _read_settings(Path(config))
    combined = Budget(**{name: settings.pop(name) for name in _LIMITS if name in settings})
    if budget is not None:
        combined = combined.overridden_by(budget)
    for name, value in options.items():
        if isinstance(value, Mapping) and isinstance(settings.get(name), Mapping):
            settings[name] = {**settings[name], **value}
        elif value is not None:
            settings[name] = value
    if combined.seconds is None and "epochs" not in settings:
        combined = combined.overridden_by(Budget(time=_DEFAULT_TIME))
    request = _validated(Request, {"budget": combined, **settings})
    if request.architecture is None:
        request = _with_method_and_space(request)
    if request.architecture is None and request.method not in _SPACES and not request.training.pretrained:
        raise ArchloomError("This search chooses among pretrained weights. Use pretrained = false with `train` only.")
    if request.from_ is not None:
        request = request.replace(from_=str(Path(request.from_).resolve()))
    zoo = request.assemble.zoo and tuple(_absolute_if_folder(name) for name in request.assemble.zoo)
    architecture = request.architecture and _absolute_if_folder(request.architecture)
    return request.replace(architecture=architecture, assemble=request.assemble.replace(zoo=zoo))


def differences(identity: Mapping[str, Any], earlier: Mapping[str, Any]) -> str:
    return " and ".join(sorted(name for name in {*identity, *earlier} if identity.get(name) != earlier.get(name)))


def make_sweep_request(budget: Budget, options: Mapping[str, Any]) -> SweepRequest:
    given = {name: value for name, value in options.items() if value is not None}
    if "epochs" in given and budget.seconds:
        raise ArchloomError("Give a sweep --epochs or --time, not both.")
    seconds = None if "epochs" in given else budget.seconds or Budget(time=_DEFAULT_TIME).seconds
    return _validated(SweepRequest, {**given, "seconds": seconds})


def _validated(kind: type[Checked], settings: Mapping[str, Any]) -> Checked:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise ArchloomError(f"Check the settings. {explain(error)}.") from None


def _with_method_and_space(request: Request) -> Request:
    """Either implies the other. A method's first space is its default."""
    method, space = request.method, request.space
    if request.from_ is not None:
        return _reusing_a_supernet(request)
    if space is None and request.own_space is None:
        return request.replace(space=_SPACES[method][0]) if method in _SPACES else request
    suited = [name for name, spaces in _SPACES.items() if space in spaces] if space else ["gdas", "mixpath"]
    if not suited:
        listed = "; ".join(f"{', '.join(spaces)} for {name}" for name, spaces in _SPACES.items())
        raise ArchloomError(f"There is no space {space!r}. The spaces are {listed}.")
    if method not in ("auto", *suited):
        raise ArchloomError(f"The method {method} cannot search this space. Use {' or '.join(suited)}.")
    return request.replace(method=suited[0]) if method == "auto" else request


def _reusing_a_supernet(request: Request) -> Request:
    if request.method not in ("auto", "mixpath"):
        cure = "To go on from a run's weights, use: archloom train RUN DATA --from RUN --out NEW"
        raise ArchloomError(f"`search --from` is for --method mixpath, not {request.method}. {cure}")
    return request.replace(method="mixpath")


def _absolute_if_folder(name: str) -> str:
    """So that the architecture file finds its donors from anywhere."""
    path = Path(name).expanduser()
    return str(path.resolve()) if is_file(path / "config.json") else name


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ArchloomError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ArchloomError(f'Cannot read {path}: {error}. Values with units need quotes, as in time = "5m".') from None
    if misplaced := {"architecture", "budget", "own_space"} & set(settings):
        raise ArchloomError(
            f'{path}: there is no setting {misplaced.pop()!r}. Limits go at the top, as in time = "5m".'
        )
    return {"from_" if name == "from" else name.replace("-", "_"): value for name, value in settings.items()}
