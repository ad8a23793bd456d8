"""Where networks train: the device, the precision, the fast kernels and the timer."""
