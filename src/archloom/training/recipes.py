"""How networks are trained: one recipe for pretrained weights and one for random ones."""

from archloom.data.batches import CROPS, FLIPS
from archloom.storage import Value


class Recipe(Value):
    learning_rate: float  # the peak step, as a share of each weight tensor's starting size
    first_layer_share: float  # of the learning rate, which rises from there to the last layer
    warm_up: float  # share of the training
    weight_decay: float
    augmentation: tuple[str, ...]  # to use where the data allows
    muon: bool = True
    batch_size: int = 64
    label_smoothing: float = 0.1

    def schedule(self, progress: float) -> float:
        """Linear up, then linear down to zero."""
        return min(0.05 + progress / self.warm_up, (1 - progress) / (1 - self.warm_up), 1)


FINE_TUNING = Recipe(
    learning_rate=0.025, first_layer_share=0.2, warm_up=0.1, weight_decay=0.02, augmentation=(*FLIPS, "shift", "zoom")
)
FROM_SCRATCH = Recipe(
    learning_rate=0.12, first_layer_share=1, warm_up=0.15, weight_decay=0.1, augmentation=(*FLIPS, *CROPS)
)
