"""Training on a CPU, with compiled kernels for the layers that PyTorch runs slowly there."""
