"""Tensors on disk, as safetensors: opening them executes nothing."""

from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor, nn

from archloom.errors import ArchloomError
from archloom.storage import FORMAT, check_format, write_bytes


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    # Copies, as safetensors refuses the shared memory of a layer that is used twice.
    dense = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    # "format" is taken: other libraries expect it to name the framework.
    write_bytes(path, safetensors.torch.save(dense, {"format": "pt", "archloom_format": str(FORMAT), **metadata}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(int(metadata.get("archloom_format", FORMAT)))
            return {name: file.get_tensor(name).clone() for name in file.keys()}, metadata  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise ArchloomError(f"Cannot read {path}: {error}.") from None


def is_whole(path: Path) -> bool:
    """False for a file that is missing or torn."""
    try:
        with safetensors.safe_open(path, "pt"):
            return True
    except safetensors.SafetensorError, FileNotFoundError:
        return False


def load_weights(network: nn.Module, path: Path) -> nn.Module:
    try:
        network.load_state_dict(read_tensors(path)[0])
    except RuntimeError as error:
        raise ArchloomError(f"The weights in {path} do not belong to the architecture beside them.") from error
    return network
