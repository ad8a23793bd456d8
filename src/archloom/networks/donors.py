"""Donors: pretrained timm models, whose blocks are taken to assemble new networks."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import timm
import torch
from pydantic import Field, field_validator
from torch import nn

from archloom.clock import OffTheClock
from archloom.errors import ArchloomError, first_line
from archloom.networks.hub import MissingFileError, commit_of, fetch
from archloom.networks.stitch import Shape
from archloom.networks.units import SplitError, Unsplit, split_into_units
from archloom.nn.layers import Normalise
from archloom.storage import Value

type _Colour = tuple[float, float, float]
_Positive = Annotated[float, Field(gt=0)]
_NO_WEIGHTS = "no weights used"
_WEIGHTS, _OLDER_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_FAILURES = (RuntimeError, AssertionError, TypeError, ValueError, IndexError, AttributeError)  # of timm's code


class DonorRecord(Value):
    """Enough to rebuild a donor's layers without its weights, and to credit it."""

    name: str  # where the weights come from: a timm name, a hub repository or a folder
    model: str  # the timm architecture
    mean: _Colour
    std: tuple[_Positive, _Positive, _Positive]
    licence: str
    revision: str | None = None  # the hub's commit of the weights; None for a folder, and in files up to 0.4
    is_split: bool = True  # otherwise the whole model is unit 0

    def without_weights(self) -> DonorRecord:
        return self.replace(licence=_NO_WEIGHTS, revision=None)

    @field_validator("model")
    @classmethod
    def _is_built_into_timm(cls, model: str) -> str:
        if model not in timm.list_models(model) or not model.isidentifier():
            raise ValueError(f"timm {timm.__version__} has no model called {model!r}")
        return model


@dataclass(frozen=True)
class Chain:
    """A donor at one input size."""

    units: list[nn.Module]
    shapes: list[Shape]  # of each unit's output


class Donor:
    def __init__(self, record: DonorRecord, model: Any) -> None:
        self.record = record
        self._model = model.eval()
        self._model.reset_classifier(0)
        self._fixed_size = bool(model.pretrained_cfg.get("fixed_input_size"))
        self.native_size: int = model.pretrained_cfg["input_size"][-1]
        self._units: dict[int | None, list[nn.Module]] = {}
        self._chains: dict[int, Chain] = {}

    @classmethod
    def untrained(cls, record: DonorRecord) -> Donor:
        return cls(record, timm.create_model(record.model, num_classes=0))

    def accepts(self, size: int) -> bool:
        return not self._fixed_size or size == self.native_size or hasattr(self._model, "set_input_size")

    def runs_at(self, size: int) -> bool:
        """Whether images of this side get through the model, as one that is too small or uneven may not."""
        try:
            return self.accepts(size) and bool(self.unsplit.chain(size))
        except ArchloomError:
            return False

    @cached_property
    def unsplit(self) -> Donor:
        """The same model as a single unit."""
        return Donor(self.record.replace(is_split=False), self._model)

    def for_whole_use(self, size: int) -> Donor:
        """Itself if it can be split at this size, and otherwise unsplit."""
        try:
            self.chain(size)
        except ArchloomError:
            return self.unsplit
        return self

    def chain(self, size: int) -> Chain:
        """The donor's units and their output shapes at this size. Callers share the units, so change only copies."""
        if size not in self._chains:
            try:
                self._chains[size] = self._split(size)
            except (SplitError, *_FAILURES) as error:
                raise self._refusal(size, error) from error
        return self._chains[size]

    def _refusal(self, size: int, error: Exception) -> ArchloomError:
        name = self.record.name
        if not (self.record.is_split and self.runs_at(size)):
            cure = f"Give --size {self.native_size}, which it was made for."
            return ArchloomError(f"{name} cannot run at {size} px: {first_line(error)}. {cure}")
        reason = error if isinstance(error, SplitError) else "its blocks do not form a simple chain"
        cure = f"Leave it out, or use it whole: archloom train {name} DATA"
        return ArchloomError(f"{name} cannot be split into blocks: {reason}. {cure}")

    def features(self, size: int) -> nn.Module:
        """A module from RGB in 0..1 to the pooled features that the classifier read. It shares the donor's weights."""
        return nn.Sequential(Normalise(self.record.mean, self.record.std), *self.unsplit.chain(size).units).eval()

    @torch.no_grad()
    def _split(self, size: int) -> Chain:
        key = size if self._fixed_size else None
        if key not in self._units:
            model = copy.deepcopy(self._model) if self._fixed_size else self._model
            if self._fixed_size and size != self.native_size and self.accepts(size):
                model.set_input_size(img_size=(size, size))  # resamples the position embedding
            self._units[key] = split_into_units(model, size) if self.record.is_split else [Unsplit(model)]
        channels_last = getattr(self._model, "output_fmt", None) == "NHWC"
        features, shapes = torch.zeros(1, 3, size, size), []
        for unit in self._units[key]:
            features = unit.eval()(features)
            shapes.append(Shape.of(features, channels_last, getattr(self._model, "num_prefix_tokens", 0)))
        return Chain(self._units[key], shapes)


def load_donor(name: str, pretrained: bool = True, downloading: OffTheClock = nullcontext) -> Donor:
    """Loads a timm model by its name, from a Hugging Face repository in timm's layout, or from such a folder."""
    revision = None
    if timm.is_model(name) and "/" not in name:
        model, revision = _built_in(name, downloading) if pretrained else (timm.create_model(name.split(".")[0]), None)
    elif (Path(name) / "config.json").is_file():
        model = _stored(name, f"local-dir:{name}", pretrained)
    elif name.removeprefix("hf-hub:").count("/") == 1 and name[0].isalnum() and not Path(name).exists():
        model, revision = _from_repository(name, pretrained, downloading)
    else:
        raise ArchloomError(
            f"{name!r} is neither a timm model, such as resnet18, nor a hub repository, "
            "nor a folder with config.json and model.safetensors."
        )
    config: Any = model.pretrained_cfg
    record = DonorRecord(
        name=name,
        model=config["architecture"],
        mean=config["mean"],
        std=config["std"],
        licence=config.get("license") or "not stated",
        revision=revision,
    )
    return Donor(record if pretrained else record.without_weights(), model)


def _built_in(name: str, downloading: OffTheClock) -> tuple[Any, str]:
    """The model and the commit of its weights."""
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = ", ".join(timm.list_pretrained(name.split(".")[0] + ".*")[:5])
        raise ArchloomError(f"timm has no weights called {name!r}. It has: {tags or 'none for this model'}.") from error
    if config is None or not config.hf_hub_id:
        raise ArchloomError(f"timm has no pretrained weights for {name!r} on the hub. Choose another model.")
    file = fetch(config.hf_hub_id, _WEIGHTS, None, downloading)
    overlay = {"file": str(file), "custom_load": False}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay), commit_of(file)


def _from_repository(name: str, pretrained: bool, downloading: OffTheClock) -> tuple[Any, str]:
    """The model and its commit. The files are fetched first, and timm finds those of a commit in the cache."""
    repository, _, revision = name.removeprefix("hf-hub:").partition("@")
    config = fetch(repository, "config.json", revision or None, downloading)
    commit = commit_of(config)
    if pretrained and not config.with_name(_OLDER_WEIGHTS).exists():
        try:
            fetch(repository, _WEIGHTS, commit, downloading)
        except MissingFileError as missing:
            try:
                fetch(repository, _OLDER_WEIGHTS, commit, downloading)
            except MissingFileError:
                raise missing from None
    return _stored(name, f"hf-hub:{repository}@{commit}", pretrained), commit


def _stored(name: str, source: str, pretrained: bool) -> Any:
    try:
        model: Any = timm.create_model(source, pretrained=pretrained)
        # A run stores only the architecture's name, so the weights must fit the plain model of that name.
        plain = timm.create_model(model.pretrained_cfg["architecture"], num_classes=model.num_classes)
        plain.load_state_dict(model.state_dict())
    except Exception as error:  # network, file and shape errors alike
        raise ArchloomError(f"Cannot load {name} as a standard timm model: {first_line(error)}.") from error
    return model
