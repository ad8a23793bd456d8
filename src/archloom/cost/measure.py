"""What a module costs, measured on the module itself."""

import json
import re
import statistics
import tempfile
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from archloom.cost.budget import Cost
from archloom.exports.onnx import to_onnx
from archloom.inference.session import measure_latency, open_session, relative_latency, time_calls
from archloom.storage import FORMAT, cache_folder, write_bytes

# In training, writing and rereading one activation takes about as long as this many multiply-accumulates.
MACS_PER_ACTIVATION = 50


@dataclass(frozen=True)
class Counts:
    params: int
    macs: int
    work: int  # proportional to the time it takes to train on one image


@contextmanager
def counting_macs() -> Iterator[Callable[[], int]]:
    # The counter cannot see into the CPU's fused attention.
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        counter.mod_tracker.__exit__()  # its hooks reach every thread, and fail on a view of a parameter, as in PiT
        yield lambda: counter.get_total_flops() // 2


@torch.no_grad()
def count_layer(layer: nn.Module, inputs: Tensor) -> tuple[Counts, Tensor]:
    """The counts for one image, and the layer's output. Puts the layer in evaluation mode."""
    activations: list[int] = []
    hooks = [
        inner.register_forward_hook(lambda _, __, output: activations.append(output.numel()))
        for inner in layer.modules()
        if isinstance(inner, nn.Conv2d | nn.Linear)
    ]
    with counting_macs() as counted:
        output = layer.eval()(inputs)
    for hook in hooks:
        hook.remove()
    macs, params = counted(), sum(parameter.numel() for parameter in layer.parameters())
    return Counts(params, macs, macs + MACS_PER_ACTIVATION * sum(activations)), output


def count_network(network: nn.Module, size: int) -> Counts:
    return count_layer(network, torch.zeros(1, 3, size, size, device=next(network.parameters()).device))[0]


def measure_cost(network: nn.Module, size: int, timed: bool = True) -> Cost:
    counts = count_network(network, size)
    latency_ms = measure_latency(to_onnx(network, size), rounds=5) if timed else None
    return Cost(counts.params, counts.macs, latency_ms, counts.work)


def tables_folder() -> Path:
    return cache_folder(f"units-{FORMAT}")


def yardstick_ms() -> float:
    """A machine's speed drifts, so stored timings are relative to one small network that is timed beside them."""
    return measure_latency(_yardstick())


def _yardstick() -> bytes:
    path = tables_folder() / "yardstick.onnx"
    if not path.exists():
        with torch.random.fork_rng(devices=[]):
            write_bytes(path, to_onnx(timm.create_model("mobilenetv3_small_100", num_classes=10), 96))
    return path.read_bytes()


def time_units(units: Sequence[nn.Module], size: int) -> list[float]:
    """Each unit's time within the exported chain, as a multiple of the yardstick's.

    A unit timed alone would have its weights in cache and pay for layout changes that the chain avoids. So the
    runtime's profiler gives the shares, and a plain timing gives the total.
    """
    model = to_onnx(nn.Sequential(OrderedDict((f"unit_{index}", unit) for index, unit in enumerate(units))), size)
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(model, profile_prefix=f"{folder}/profile")
        time_calls(session, 0.02)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    durations = defaultdict(list)
    for event in events:
        if event.get("cat") == "Node":
            durations[event["name"]].append(event["dur"])
    shares, current = [0.0] * len(units), 0
    for node, microseconds in durations.items():
        if named := re.search(r"/unit_(\d+)/", node):  # nodes that the runtime added stay with the unit before
            current = int(named[1])
        shares[current] += statistics.median(microseconds)
    total = relative_latency(model, _yardstick(), rounds=4)
    return [total * share / sum(shares) for share in shares]
