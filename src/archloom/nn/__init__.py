"""The modules that search spaces are made of, with shared layers and fast kernels."""

from archloom.nn.choice import Choice, ShadowNorm, Zero

__all__ = ["Choice", "ShadowNorm", "Zero"]
