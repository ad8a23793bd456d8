"""ONNX Runtime on one thread of this machine's CPU."""

import json
import re
import statistics
import tempfile
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession
from torch import nn

from archloom.exports.onnx import to_onnx, traced
from archloom.exports.signature import Signature
from archloom.inference.session import measure_latency, open_session, relative_latency, time_calls
from archloom.targets.contract import Target, UnitTimer

_ROUNDS, _ROUND_SECONDS, _LONG_CALL_MS = 3, 0.01, 8
# A graph of these operators alone holds no trace of the image size at which it was exported.
_SIZE_FREE = {
    "Add", "BatchNormalization", "Clip", "Concat", "Constant", "Conv", "Div", "Erf", "Flatten", "Gemm",
    "GlobalAveragePool", "HardSigmoid", "HardSwish", "Identity", "LayerNormalization", "MatMul", "MaxPool", "Mul",
    "ReduceMean", "Relu", "Sigmoid", "Sub", "Transpose",
}  # fmt: skip


class OnnxRuntime(Target):
    name, suffix = "onnx", ".onnx"

    def export(self, network: nn.Module, signature: Signature, onnx: bytes | None = None) -> bytes:
        return onnx or traced(network, signature)

    def run(self, model: bytes, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return open_session(model).run(None, dict(inputs))

    def latency(self, model: bytes, rounds: int = 10) -> float:
        return measure_latency(model, rounds)

    def relative_latency(self, model: bytes, other: bytes) -> float:
        return relative_latency(model, other, rounds=15)

    def unit_timer(self) -> UnitTimer:
        return _Profiler(self.reference_model()).time


class _Profiler:
    """Times one chain at several sizes. Exporting takes far longer than timing, so one export serves where it can."""

    def __init__(self, reference: bytes) -> None:
        self._reference = open_session(reference)
        self._units: list[nn.Module] = []
        self._graph = onnx.ModelProto()

    def time(self, units: Sequence[nn.Module], size: int) -> list[float]:
        """Each unit's time within the exported chain, as a multiple of the reference model's.

        A unit timed alone would have its weights in cache and pay for layout changes that the chain avoids. So the
        runtime's profiler gives the shares, and a plain timing gives the total.
        """
        with tempfile.TemporaryDirectory() as folder:
            session = open_session(self._exported(units, size), profile_prefix=f"{folder}/profile")
            call_ms = min(time_calls(session, 0))
            shares = _microseconds_by_unit(Path(session.end_profiling()), len(units))
        # Many short calls are needed to outlast a disturbance, but only a few long ones.
        total = statistics.median(self._ratio(session) for _ in range(1 if call_ms > _LONG_CALL_MS else _ROUNDS))
        return [total * share / sum(shares) for share in shares]

    def _ratio(self, session: InferenceSession) -> float:
        """Its latency over the reference model's. The two take turns, so that other load slows them alike."""
        own, other = (statistics.median(time_calls(each, _ROUND_SECONDS)) for each in (session, self._reference))
        return own / other

    def _exported(self, units: Sequence[nn.Module], size: int) -> bytes:
        if list(units) != self._units or any(node.op_type not in _SIZE_FREE for node in self._graph.graph.node):
            chain = nn.Sequential(OrderedDict((f"unit_{index}", unit) for index, unit in enumerate(units)))
            self._units, self._graph = list(units), onnx.load_from_string(to_onnx(chain, size))
            self._graph.graph.output[0].type.tensor_type.ClearField("shape")
        for side in self._graph.graph.input[0].type.tensor_type.shape.dim[2:]:
            side.dim_value = size
        return self._graph.SerializeToString()


def _microseconds_by_unit(profile: Path, units: int) -> list[float]:
    durations = defaultdict(list)
    for event in json.loads(profile.read_bytes()):
        if event.get("cat") == "Node":
            durations[event["name"]].append(event["dur"])
    totals, current = [0.0] * units, 0
    for node, microseconds in durations.items():
        if named := re.search(r"/unit_(\d+)/", node):  # nodes that the runtime added stay with the unit before
            current = int(named[1])
        totals[current] += statistics.median(microseconds)
    return totals
