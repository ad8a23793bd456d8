"""Static 8-bit quantisation of an exported model."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quant_pre_process, quantize_static

from archloom.exports.onnx import EXPORTING
from archloom.inference.session import INPUT


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._batches = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def quantised(model: bytes, calibration: Iterable[np.ndarray]) -> bytes:
    """Weights have 7 bits, as x86 processors without VNNI overflow on 8. The file keeps its metadata."""
    with EXPORTING, tempfile.TemporaryDirectory() as folder:
        disabled = logging.root.manager.disable
        source, prepared, target = (Path(folder, f"{name}.onnx") for name in ("source", "prepared", "target"))
        source.write_bytes(model)
        logging.disable(logging.WARNING)  # its advice is for whoever calls it, not for our user
        try:
            quant_pre_process(source, prepared, skip_symbolic_shape=True)
            quantize_static(
                prepared,
                target,
                _Batches(calibration),
                quant_format=QuantFormat.QDQ,
                per_channel=True,
                reduce_range=True,
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
            )
        finally:
            logging.disable(disabled)
        return target.read_bytes()
