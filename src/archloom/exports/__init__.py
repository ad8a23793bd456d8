"""From a PyTorch module to a file that runs without it."""
