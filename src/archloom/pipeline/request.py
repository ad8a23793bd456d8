"""What the user asked for, from arguments and a settings file, checked before any work starts."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from archloom.cost.budget import Budget
from archloom.errors import ArchloomError
from archloom.methods.assemble.settings import AssembleSettings
from archloom.storage import Value, explain

_DEFAULT_TIME = "10m"
_LIMITS = ("latency", "params", "macs", "time")


class TrainingSettings(Value):
    """The [training] table. What is left out comes from the recipe, or is decided from the data and the machine."""

    pretrained: bool = True
    learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float | None = Field(default=None, ge=0)
    batch_size: int | None = Field(default=None, ge=2)
    label_smoothing: float | None = Field(default=None, ge=0, lt=1)
    augmentation: tuple[Literal["mirror", "upside_down", "transpose", "shift", "zoom", "cutout"], ...] | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class Request(Value):
    architecture: str | None = None  # set by `train`, which searches nothing
    method: Literal["auto", "assemble", "finetune"] = "auto"
    budget: Budget
    size: int | None = Field(default=None, ge=16, le=1024)
    epochs: int | None = Field(default=None, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    search_only: bool = False
    assemble: AssembleSettings = AssembleSettings()
    training: TrainingSettings = TrainingSettings()

    def identity(self) -> dict[str, Any]:
        """What makes two commands the same run. Defaults are left out, so that new settings do not change it."""
        return self.model_dump(mode="json", exclude={"device"}, exclude_defaults=True)


def make_request(budget: Budget | None, config: str | Path | None, options: Mapping[str, Any]) -> Request:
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
    try:
        request = Request.model_validate({"budget": combined, **settings})
    except ValidationError as error:
        raise ArchloomError(f"Check the settings. {explain(error)}.") from None
    if request.architecture is None and not request.training.pretrained:
        raise ArchloomError("This search chooses among pretrained weights. Use pretrained = false with `train` only.")
    zoo = request.assemble.zoo and tuple(_absolute_if_folder(name) for name in request.assemble.zoo)
    architecture = request.architecture and _absolute_if_folder(request.architecture)
    return request.replace(architecture=architecture, assemble=request.assemble.replace(zoo=zoo))


def _absolute_if_folder(name: str) -> str:
    """So that the architecture file finds its donors from anywhere."""
    path = Path(name).expanduser()
    return str(path.resolve()) if (path / "config.json").is_file() else name


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ArchloomError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ArchloomError(f'Cannot read {path}: {error}. Values with units need quotes, as in time = "5m".') from None
    if misplaced := {"architecture", "budget"} & set(settings):
        raise ArchloomError(
            f'{path}: there is no setting {misplaced.pop()!r}. Limits go at the top, as in time = "5m".'
        )
    return {name.replace("-", "_"): value for name, value in settings.items()}
