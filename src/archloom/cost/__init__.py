"""Parameters, MACs and latency, and the budget that limits them."""
