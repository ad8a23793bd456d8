"""Any network as a backbone: its feature maps at several strides, without the layers after them."""

import copy
import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models.feature_extraction import create_feature_extractor

from archloom.errors import ArchloomError

_FINEST_USUAL_STRIDE = 4


class Backbone(nn.Module):
    """From RGB in 0..1, of any height and width, to a dictionary of maps by stride, the finest first."""

    def __init__(self, network: nn.Module, size: int, strides: Collection[int] | None = None) -> None:
        super().__init__()
        network = copy.deepcopy(network).eval().requires_grad_()
        blocks = dict(_blocks(network))
        found = _last_maps(network, blocks, size)
        usual = [stride for stride in found if stride >= _FINEST_USUAL_STRIDE]
        self.strides = sorted(set(strides or (usual if len(usual) > 1 else found)))
        if not found:
            raise ArchloomError("This network has no blocks that give feature maps. Choose a convolutional one.")
        if not set(self.strides) <= set(found):
            raise ArchloomError(f"This network has feature maps at the strides {sorted(found)} only.")
        self.channels = [found[stride][1] for stride in self.strides]
        outputs = {found[stride][0]: str(stride) for stride in self.strides}
        leaves = {"leaf_modules": list({type(block) for block in blocks.values()})}
        self.body = create_feature_extractor(network, outputs, tracer_kwargs=leaves, suppress_diff_warning=True)
        self.eval()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return dict(self.body(images))


def _blocks(container: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in container.named_children():
        if type(child) in (nn.Sequential, nn.ModuleList):
            yield from _blocks(child, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", child


@torch.no_grad()
def _last_maps(network: nn.Module, blocks: dict[str, nn.Module], size: int) -> dict[int, tuple[str, int]]:
    """For each stride, the last block that gives maps of it, and their channels."""
    found: dict[int, tuple[str, int]] = {}

    def note(name: str, block: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.dim() == 4 and output.shape[2] == output.shape[3] > 1:
            stride = 2 ** math.ceil(math.log2(size / output.shape[3]))
            if stride > 1 or output.shape[1] > 3:  # not the normalised image
                found[stride] = name, output.shape[1]

    with ExitStack() as hooks:
        for name, block in blocks.items():
            hooks.enter_context(block.register_forward_hook(partial(note, name)))
        network(torch.zeros(2, 3, size, size))
    return found
