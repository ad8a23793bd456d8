"""Shared layers and fast kernels."""
