"""A user's own space, tried out before any time is spent on it."""

import torch
from torch import Tensor

from archloom.backends.cpu.backend import CPU
from archloom.errors import ArchloomError, first_line
from archloom.exports.onnx import ExportError, example_images, export_classifier
from archloom.networks.custom import Custom, UserSpace, instantiate
from archloom.nn.choice import Choice, Choices, Decisions
from archloom.storage import digest


class OwnNetwork:
    def __init__(self, space: UserSpace, classes: int, size: int) -> None:
        self.space, self.classes, self.size = space, classes, size
        try:
            choices = self.choices()
            self._train_every_option(choices)
        except (RuntimeError, TypeError, ValueError) as error:
            reason = first_line(error)
            advice = "Use reshape in place of view." if "view size" in reason else "`size` sets the side."
            raise ArchloomError(f"The space cannot train on images of 3×{size}×{size}: {reason}. {advice}") from error
        try:
            export_classifier(choices.freeze(choices.everything), list(map(str, range(classes))), example_images(size))
        except ExportError as error:
            raise ArchloomError(
                f"{error} A space needs operators that ONNX has, no randomness in evaluation, "
                "and the batch size as x.shape[0]."
            ) from error
        self._name = type(choices.network).__name__
        layers = [(name, type(layer).__name__) for name, layer in choices.network.named_modules()]
        self.layers_digest = digest(repr(layers).encode())

    def _train_every_option(self, choices: Choices) -> None:
        network, images = choices.network.train(), torch.rand(2, self.size, self.size, 3).permute(0, 3, 1, 2)
        choices.select(choices.everything)
        with CPU.running(network):
            hooks = [
                c.register_forward_pre_hook(_compare_shapes, with_kwargs=True)
                for m in choices.members.values()
                for c in m
            ]
            with torch.no_grad():
                logits = network(images.clone())
            for hook in hooks:
                hook.remove()
            if (shape := getattr(logits, "shape", None)) != (2, self.classes):
                found = type(logits).__name__ if shape is None else tuple(shape)
                raise ArchloomError(
                    f"For 2 images of {self.classes} classes a space must give (2, {self.classes}), not {found}."
                )
            for turn in range(choices.offered.shape[1]):
                counts = zip(map(len, choices.labels), choices.most, strict=True)
                choices.select(tuple(tuple((turn + at) % count for at in range(most)) for count, most in counts))
                if (logits := network(images.clone())).requires_grad:
                    logits.sum().backward()

    def choices(self) -> Choices:
        """The choices of a fresh copy of the space."""
        return Choices(instantiate(self.space, self.classes, self.size))

    def deciding(self, decisions: Decisions) -> Custom:
        return Custom.model_validate(
            {"size": self.size, "classes": self.classes, "space": self._name, "decisions": decisions}
        )


def _compare_shapes(choice: Choice, inputs: tuple[Tensor, ...], named: dict[str, Tensor]) -> None:
    shapes = dict(zip(choice.labels, (tuple(each.shape) for each in choice.outputs(*inputs, **named)), strict=True))
    if len(set(shapes.values())) > 1:
        raise ArchloomError(f"The options of {choice.name!r} must give outputs of one shape, not {shapes}.")
