"""Training on an NVIDIA GPU."""
