"""Training-free scores and probes."""
