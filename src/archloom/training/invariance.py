"""Deciding from the data which augmentations leave the labels alone.

Probes are fitted to unaltered images and asked about altered ones. If they then do clearly worse, the alteration
changes what an image shows, as mirroring a digit does, or makes images of a kind that never occurs.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.data.batches import CROPS, FLIPS
from archloom.data.images import ImageSet
from archloom.scores.ridge import RidgeProbe
from archloom.training.evaluation import run_over

_THUMBNAIL = 12
_FLIP_TOLERANCE, _CROP_TOLERANCE = 0.08, 0.15  # shares of what a probe gains over chance
_CLASS_TOLERANCE = 0.5  # the same for a single class, such as the two arrows among forty road signs
_SIGNIFICANT, _SIGNIFICANT_FOR_A_CLASS = 2.5, 4.0  # standard errors


class _Features(nn.Module):
    """What the network's last linear layer reads."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        last = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)][-1]
        with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.network(images)
        return seen[-1]


class _Thumbnail(nn.Module):
    """Coarse pixels and edges. Pooled features hardly notice where things are; these do."""

    def forward(self, images: Tensor) -> Tensor:
        grey = images.mean(1, keepdim=True)
        slopes = torch.cat([grey.diff(dim=2)[..., 1:], grey.diff(dim=3)[..., 1:, :]], 1)
        edges = F.adaptive_avg_pool2d(torch.cat([slopes, -slopes], 1).relu(), _THUMBNAIL // 2)
        return torch.cat([F.adaptive_avg_pool2d(images, _THUMBNAIL).flatten(1), edges.flatten(1)], 1)


def harmless_augmentations(network: nn.Module, images: ImageSet, size: int, device: torch.device) -> tuple[str, ...]:
    labels = torch.from_numpy(images.labels)
    views: list[nn.Module] = [_Features(network).eval(), _Thumbnail()]
    probes = {view: RidgeProbe(run_over(view, images, size, device), labels, images.classes) for view in views}
    sharpest = max(views, key=lambda view: probes[view].score())

    def hurts(view: nn.Module, augmentation: str, tolerance: float) -> bool:
        probe = probes[view]
        before = probe.chances(probe.held_out)
        after = probe.chances(probe.held_out_on(run_over(view, images, size, device, [augmentation])))
        gain, loss = before - probe.intercept[labels], before - after
        by_class = (labels == label for label in labels.unique())
        return _is_large(loss, gain, tolerance, _SIGNIFICANT) or any(
            _is_large(loss[members], gain[members], _CLASS_TOLERANCE, _SIGNIFICANT_FOR_A_CLASS) for members in by_class
        )

    flips = [flip for flip in FLIPS if not any(hurts(view, flip, _FLIP_TOLERANCE) for view in reversed(views))]
    # Any crop upsets the thumbnails of centred objects, so they have a say only if they are the better witness.
    crops = [crop for crop in CROPS if not hurts(sharpest, crop, _CROP_TOLERANCE)]
    return (*flips, *crops)


def _is_large(loss: Tensor, gain: Tensor, tolerance: float, standard_errors: float) -> bool:
    if len(loss) < 4:
        return False
    return bool(loss.mean() > max(tolerance * gain.mean(), standard_errors * loss.std() / len(loss) ** 0.5))
