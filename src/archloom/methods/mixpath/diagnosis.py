"""The paper's measurements of what shadow norms see and do."""

import itertools
import statistics
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from archloom.nn.choice import Selection, ShadowNorm
from archloom.searching.supernet import Supernet

_MOST_SETS = 16


def norm_ratios(supernet: Supernet) -> dict[str, list[float]]:
    """For each shadow norm, the two-path statistics over the one-path ones. The paper expects 2 and 4."""
    ratios: dict[str, list[float]] = {"mean": [], "variance": []}
    for shadow in supernet.choices.shadows:
        if shadow.key == "count" and "2" in shadow.norms:
            one, two = (dict(shadow.norms[count].named_buffers()) for count in "12")
            if one["num_batches_tracked"] and two["num_batches_tracked"]:
                # A slope, since means near zero would make single ratios meaningless.
                slope = one["running_mean"] @ two["running_mean"] / one["running_mean"].square().sum().clamp(1e-12)
                ratios["mean"].append(round(float(slope), 3))
                ratios["variance"].append(round(float((two["running_var"] / one["running_var"]).median()), 3))
    return ratios


@torch.no_grad()
def path_features(supernet: Supernet, selection: Selection, images: Tensor) -> dict[str, Any]:
    """The output of the first shadow norm to run, for each set of up to two paths, with the statistics of training.

    Gives each set's root mean square, and the mean cosine similarity between the sets.
    """
    choices, seen = supernet.choices, list[tuple[nn.Module, Tensor]]()
    hooks = [
        each.register_forward_hook(lambda *call: seen.append((call[0], call[2].clone()))) for each in choices.shadows
    ]

    def first_output(chosen: Selection) -> tuple[nn.Module, Tensor] | None:
        seen.clear()
        choices.select(chosen)
        supernet.network.eval()(images)
        return seen[0] if seen else None

    try:
        first = first_output(selection)
        if first is None or not isinstance(shadow := first[0], ShadowNorm):
            return {}
        at, features = choices.names.index(shadow.name), {}
        for active in [each for each in supernet.sets[at] if len(each) <= 2][:_MOST_SETS]:
            if output := first_output((*selection[:at], active, *selection[at + 1 :])):
                features["+".join(choices.labels[at][index] for index in active)] = output[1].flatten()
    finally:
        for hook in hooks:
            hook.remove()
    cosines = [float(F.cosine_similarity(a, b, 0)) for a, b in itertools.combinations(features.values(), 2)]
    return {
        "choice": shadow.name,
        "norms": {label: round(float(each.square().mean().sqrt()), 4) for label, each in features.items()},
        "cosine": round(statistics.mean(cosines), 4) if cosines else None,
    }
