"""A second classifier, two thirds of the way up, that exists during training only."""

import torch
from torch import Tensor, nn

from archloom.errors import ArchloomError

_POOLED_SIDE, _WINDOW = 2, 5


class WithAuxiliaryHead(nn.Module):
    """Gives the network's logits and the head's. The network names the layer to read in `auxiliary_source`."""

    def __init__(self, network: nn.Module, size: int, classes: int) -> None:
        super().__init__()
        if not isinstance(source := getattr(network, "auxiliary_source", None), str):
            raise ArchloomError("Only DARTS networks have an auxiliary head. Set auxiliary_weight = 0 in [training].")
        self._source, self.head, self.network = source, nn.Sequential(), network
        with torch.no_grad():
            example = torch.zeros(1, 3, size, size, device=next(network.eval().parameters()).device)
            _, channels, side, _ = self._run(example)[1].shape
        # The paper's window gives 2×2 from its maps of 8 and of 7.
        pool = nn.AvgPool2d(_WINDOW, side - _WINDOW) if side in (7, 8) else nn.AdaptiveAvgPool2d(_POOLED_SIDE)
        self.head.extend([nn.ReLU(), pool])
        for inputs, outputs, kernel in ((channels, 128, 1), (128, 768, _POOLED_SIDE)):
            self.head.extend([nn.Conv2d(inputs, outputs, kernel, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        self.head.extend([nn.Flatten(), nn.Linear(outputs, classes)]).to(example.device)

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with self.network.get_submodule(self._source).register_forward_hook(lambda _, __, maps: seen.append(maps)):
            return self.network(images), seen[0]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, maps = self._run(images)
        return logits, self.head(maps)
