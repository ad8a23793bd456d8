"""ONNX Runtime as archloom runs and times it: on the CPU, one thread to a call."""

import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from archloom.errors import ArchloomError
from archloom.storage import FORMAT, check_format

INPUT, OUTPUT = "images", "logits"


def open_session(model: bytes, profile_prefix: str | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # its errors are raised too
    if profile_prefix is not None:
        options.enable_profiling, options.profile_file_prefix = True, profile_prefix
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def open_described(model: bytes, name: str | Path) -> tuple[onnxruntime.InferenceSession, dict[str, str]]:
    """The session and the metadata of a user's model file. Refuses one that is unreadable or of a newer format."""
    try:
        session = open_session(model)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ArchloomError(f"{name} is not a readable ONNX model. Give a run folder or its model.onnx.") from error
    metadata = session.get_modelmeta().custom_metadata_map
    try:
        check_format(int(metadata.get("format", FORMAT)))
    except ValueError as error:
        raise ArchloomError(f"Cannot read {name}: {error}.") from None
    return session, metadata


def time_calls(session: onnxruntime.InferenceSession, seconds: float) -> list[float]:
    """Milliseconds of each of at least five calls on one example, after a warm-up."""
    rng, kinds = np.random.default_rng(0), {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    shapes = {each: [side if isinstance(side, int) else 1 for side in each.shape] for each in session.get_inputs()}
    example = {each.name: rng.random(shape).astype(kinds[each.type]) for each, shape in shapes.items()}
    warm_up_calls, times = 2, list[float]()
    end = time.perf_counter() + seconds
    while len(times) < warm_up_calls + 5 or time.perf_counter() < end:
        started = time.perf_counter()
        session.run(None, example)
        times.append((time.perf_counter() - started) * 1e3)
    return times[warm_up_calls:]


def measure_latency(model: bytes, rounds: int = 10) -> float:
    """Milliseconds at batch 1. Other load can only slow a round down, so the lowest median counts."""
    session = open_session(model)
    return min(statistics.median(time_calls(session, 0.04)) for _ in range(rounds))


def relative_latency(model: bytes, reference: bytes, rounds: int) -> float:
    """The model's latency over the reference's. The two take turns, so that other load slows them alike."""
    sessions = open_session(model), open_session(reference)
    pairs = ([statistics.median(time_calls(session, 0.02)) for session in sessions] for _ in range(rounds))
    return statistics.median(own / other for own, other in pairs)
