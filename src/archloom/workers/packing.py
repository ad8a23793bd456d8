"""Sending objects between the processes of one run. Nothing that is stored or comes from elsewhere passes here."""

import io
from typing import Any

import cloudpickle
import numpy as np
import torch


def pack(value: object) -> np.ndarray:
    """The value as an array of bytes, which Ray hands to a worker without a copy."""
    content = io.BytesIO()
    torch.save(value, content, cloudpickle, cloudpickle.DEFAULT_PROTOCOL)
    return np.frombuffer(content.getbuffer(), np.uint8)


def unpack(packed: np.ndarray, device: torch.device) -> Any:
    """The value that was packed. Tensors that were on the sender's GPU arrive on `device`."""

    def place(storage: Any, origin: str) -> Any:
        return storage if "cpu" in (origin, device.type) else storage.cuda()

    return torch.load(io.BytesIO(packed.data), place, weights_only=False)
