"""ONNX Runtime as archloom runs and times it: on the CPU, one thread to a call."""

import statistics
import time

import numpy as np
import onnxruntime

INPUT, OUTPUT = "images", "logits"


def open_session(model: bytes, profile_prefix: str | None = None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    if profile_prefix is not None:
        options.enable_profiling, options.profile_file_prefix = True, profile_prefix
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def time_calls(session: onnxruntime.InferenceSession, seconds: float) -> list[float]:
    """Milliseconds of each of at least five calls on one image, after a warm-up."""
    image = np.random.default_rng(0).random((1, *session.get_inputs()[0].shape[1:]), dtype=np.float32)
    warm_up_calls, times = 2, list[float]()
    end = time.perf_counter() + seconds
    while len(times) < warm_up_calls + 5 or time.perf_counter() < end:
        started = time.perf_counter()
        session.run(None, {INPUT: image})
        times.append((time.perf_counter() - started) * 1e3)
    return times[warm_up_calls:]


def measure_latency(model: bytes, rounds: int = 10) -> float:
    """Milliseconds at batch 1. Other load can only slow a round down, so the lowest median counts."""
    session = open_session(model)
    return min(statistics.median(time_calls(session, 0.04)) for _ in range(rounds))
