"""The list of targets."""

from archloom.targets.contract import Target
from archloom.targets.onnx import OnnxRuntime

TARGETS: dict[str, Target] = {target.name: target for target in (OnnxRuntime(),)}
DEFAULT_TARGET = TARGETS["onnx"]
