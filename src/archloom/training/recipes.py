"""How networks are trained: our recipes for pretrained and for random weights, and those of the papers."""

import math
from typing import Literal

from archloom.data.batches import CROPS, FLIPS
from archloom.storage import Value
from archloom.training.settings import OptimiserName, RecipeName, TrainingSettings

_AMPLE_PARAMS_AN_IMAGE = 1000


class Recipe(Value):
    optimiser: OptimiserName = "muon"
    learning_rate: float  # the peak step; except for SGD, as a share of each weight tensor's starting size
    first_layer_share: float = 1  # of the learning rate, which rises from there to the last layer
    warm_up: float = 0  # share of the training
    decay: Literal["linear", "cosine", "exponential"] = "linear"
    final_share: float = 0  # of the learning rate
    weight_decay: float
    augmentation: tuple[str, ...]
    tests_augmentation: bool = True  # whether to leave out those that the data does not allow
    nesterov: bool = False  # this and the next are for SGD
    momentum: float = 0.9
    largest_gradient: float | None = None
    batch_size: int = 64
    label_smoothing: float = 0.1
    drop_path: float = 0  # the rate at the end; it rises from zero
    auxiliary_weight: float = 0
    repeats_rare_classes: bool = True
    use_validation: bool = True  # whether the validation images join the end of the winner's training
    useful_epochs: float | None = None  # after which a network that is large for its data only gets worse
    dropout: float | None = None  # for text, as a share of the paper's rates; None rises with the epochs
    sampled_words: int = 0  # for text, how many words join a batch's own in the softmax; 0 stands for all

    def schedule(self, progress: float) -> float:
        """The share of the learning rate: linear up, then down."""
        rising = 0.05 + progress / self.warm_up if self.warm_up else 1
        left = min((1 - progress) / (1 - self.warm_up), 1)
        if self.decay == "exponential":
            return min(rising, self.final_share ** (1 - left))
        height = left if self.decay == "linear" else (1 - math.cos(math.pi * left)) / 2
        return min(rising, self.final_share + (1 - self.final_share) * height)

    def most_epochs(self, trained_params: int, images: int) -> float | None:
        """A network with fewer parameters for each image takes longer to learn them by heart."""
        scarcity = _AMPLE_PARAMS_AN_IMAGE * images / max(1, trained_params)
        return self.useful_epochs and self.useful_epochs * max(1, math.sqrt(scarcity))

    def following(self, settings: TrainingSettings) -> Recipe:
        """This recipe or the one that the settings name, with their changes."""
        recipe = RECIPES[settings.recipe] if settings.recipe else self
        recipe = recipe.replace(**settings.model_dump(include=set(Recipe.model_fields), exclude_none=True))
        return recipe if settings.augmentation is None else recipe.replace(tests_augmentation=False)


FINE_TUNING = Recipe(
    learning_rate=0.025,
    first_layer_share=0.2,
    warm_up=0.1,
    weight_decay=0.02,
    augmentation=(*FLIPS, "shift", "zoom"),
    useful_epochs=30,
)
FROM_SCRATCH = Recipe(learning_rate=0.12, warm_up=0.15, weight_decay=0.1, augmentation=(*FLIPS, *CROPS))
SUPERNET = FROM_SCRATCH.replace(learning_rate=0.08, warm_up=0.05, augmentation=(*FLIPS, "shift"))
_CIFAR_SGD = Recipe(
    optimiser="sgd",
    learning_rate=0.025,
    decay="cosine",
    weight_decay=3e-4,
    augmentation=("mirror", "wide_shift", "wide_cutout"),
    tests_augmentation=False,
    largest_gradient=5,
    batch_size=96,
    label_smoothing=0,
    repeats_rare_classes=False,
    use_validation=False,
)
LANGUAGE = Recipe(
    learning_rate=0.25, warm_up=0.03, weight_decay=0.01, augmentation=(), largest_gradient=0.25, sampled_words=512
)
RECIPES: dict[RecipeName, Recipe] = {
    "fine-tuning": FINE_TUNING,
    "from-scratch": FROM_SCRATCH,
    "supernet": SUPERNET,
    "gdas-cifar": _CIFAR_SGD.replace(drop_path=0.2, auxiliary_weight=0.4),
    "gdas-imagenet": _CIFAR_SGD.replace(
        learning_rate=0.1,
        decay="exponential",
        final_share=0.97**250,
        weight_decay=3e-5,
        augmentation=("mirror", "zoom"),
        batch_size=128,
        label_smoothing=0.1,
        auxiliary_weight=0.4,
    ),
    "gdas-search": _CIFAR_SGD.replace(final_share=0.001 / 0.025, augmentation=("mirror", "wide_shift"), batch_size=64),
    "language": LANGUAGE,
    "gdas-ptb": LANGUAGE.replace(
        optimiser="sgd", learning_rate=20, momentum=0, warm_up=0, weight_decay=8e-7, dropout=1, sampled_words=0
    ),
    "mixpath": _CIFAR_SGD,
    "relational": Recipe(
        optimiser="sgd",
        learning_rate=0.1,
        decay="cosine",
        weight_decay=5e-4,
        augmentation=("mirror", "wide_shift"),
        nesterov=True,
        batch_size=128,
        label_smoothing=0,
        repeats_rare_classes=False,
        use_validation=False,
    ),
}
