"""CPU training kernels, compiled by numba and registered as torch operators."""
