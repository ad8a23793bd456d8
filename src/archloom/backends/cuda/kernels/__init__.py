"""Triton kernels for the layers that cuDNN and PyTorch run slowly with channels last."""
