"""One training loop, with its recipes, precision and device."""
