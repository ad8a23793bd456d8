"""From a command's arguments and its settings file to a request, checked before any work starts."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, create_model

from archloom.errors import ArchloomError
from archloom.methods.catalogue import METHODS
from archloom.methods.relational.settings import RELATIONAL_SPACES
from archloom.run.request import Request, absolute_if_folder
from archloom.storage import Value, explain
from archloom.targets.budget import Budget

_DEFAULT_TIME = Budget(time="10m")


class SweepRequest(Request):
    space: Literal[RELATIONAL_SPACES] = "mlp"  # type: ignore[valid-type]
    size: int | None = Field(default=None, ge=8, le=1024)
    width: float = Field(default=1, ge=1 / 64, le=8)
    seeds: int = Field(default=1, ge=1)
    graphs: str = ""  # their digest


def make_request(budget: Budget | None, config: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Request:
    """Arguments win over the file; None stands for an argument that was not given."""
    settings = {} if config is None else _read_settings(Path(config))
    combined = Budget(
        **{name: settings.pop(name) for name in ("latency", "params", "macs", "time") if name in settings}
    )
    combined = combined.overridden_by(budget or Budget())
    for name, value in options.items():
        if isinstance(value, Mapping) and isinstance(settings.get(name), Mapping):
            settings[name] = {**settings[name], **value}
        elif value is not None:
            settings[name] = value
    if "epochs" not in settings:
        combined = _DEFAULT_TIME.overridden_by(combined)
    request = _validated(Request, {"budget": combined, **_with_tables(settings)})
    if request.architecture is None:
        request = _with_method_and_space(request)
        if not (request.training.pretrained or (request.method != "auto" and METHODS[request.method].spaces)):
            raise ArchloomError(
                "This search chooses among pretrained weights. Use pretrained = false with `train` only."
            )
    return request.replace(
        architecture=request.architecture and absolute_if_folder(request.architecture),
        from_=request.from_ and str(Path(request.from_).resolve()),
    )


def make_sweep_request(budget: Budget, options: Mapping[str, Any]) -> SweepRequest:
    given = {name: value for name, value in options.items() if value is not None}
    if "epochs" in given and budget.seconds:
        raise ArchloomError("Give a sweep --epochs or --time, not both.")
    return _validated(
        SweepRequest, {**given, "budget": budget if "epochs" in given else _DEFAULT_TIME.overridden_by(budget)}
    )


def _validated[Checked: Value](kind: type[Checked], settings: Mapping[str, Any]) -> Checked:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        raise ArchloomError(f"Check the settings. {explain(error)}.") from None


def _with_tables(settings: dict[str, Any]) -> dict[str, Any]:
    """Checks the settings that depend on the list of methods, and gathers the methods' tables under `tables`."""
    tables = {each.settings.table: (each.settings, each.settings()) for each in METHODS.values() if each.settings}
    fields: dict[str, Any] = {"method": (Literal[("auto", *METHODS)], "auto"), **tables}
    model = create_model("Methods", __base__=Value, **fields)
    checked = _validated(model, {name: value for name, value in settings.items() if name in model.model_fields})
    others = {name: value for name, value in settings.items() if name not in tables}
    return {**others, "tables": [table for name, table in checked if name in tables]}


def _with_method_and_space(request: Request) -> Request:
    """Either implies the other."""
    method, space = request.method, request.space
    if request.from_ is not None:
        if method not in ("auto", "mixpath"):
            cure = "To go on from a run's weights, use: archloom train RUN DATA --from RUN --out NEW"
            raise ArchloomError(f"`search --from` is for --method mixpath, not {method}. {cure}")
        return request.replace(method="mixpath")
    if space is None and request.own_space is None:
        return request if method == "auto" else request.replace(space=next(iter(METHODS[method].spaces), None))
    suited = [name for name, each in METHODS.items() if (space in each.spaces if space else each.own_spaces)]
    if not suited:
        listed = "; ".join(f"{', '.join(each.spaces)} for {name}" for name, each in METHODS.items() if each.spaces)
        raise ArchloomError(f"There is no space {space!r}. The spaces are {listed}.")
    if method not in ("auto", *suited):
        raise ArchloomError(f"The method {method} cannot search this space. Use {' or '.join(suited)}.")
    return request.replace(method=suited[0]) if method == "auto" else request


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ArchloomError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ArchloomError(f'Cannot read {path}: {error}. Values with units need quotes, as in time = "5m".') from None
    if misplaced := {"architecture", "budget", "own_space", "tables"} & set(settings):
        raise ArchloomError(
            f'{path}: there is no setting {misplaced.pop()!r}. Limits go at the top, as in time = "5m".'
        )
    return {"from_" if name == "from" else name.replace("-", "_"): value for name, value in settings.items()}
