"""Search a network of your own: python examples/own_space.py DATA RUN [TIME]"""

import sys

from torch import nn

import archloom
from archloom.nn import Choice, ShadowNorm


def stage(name: str, inputs: int, outputs: int) -> nn.Module:
    options = {
        f"conv{kernel}": nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False) for kernel in (1, 3, 5)
    }
    # GDAS takes one option. MixPath may sum two, and the norm then follows how many there are.
    return nn.Sequential(Choice(name, options, most=2), ShadowNorm(name, outputs), nn.ReLU(), nn.MaxPool2d(2))


def space(classes: int) -> nn.Module:
    stages = [stage("first", 3, 16), stage("second", 16, 32), stage("third", 32, 64)]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


if __name__ == "__main__":
    data, run, *time = sys.argv[1:]
    budget = archloom.Budget(macs="3M", time=time[0] if time else "2m")
    result = archloom.search(data, out=run, space=space, method="gdas", size=32, budget=budget)
    print(result.description, f"{result.test_accuracy:.1%}")
    print(archloom.load(run, space=space).module)  # plain layers, with no Choice left
