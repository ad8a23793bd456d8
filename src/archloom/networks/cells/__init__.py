"""Networks that repeat a small graph of operations: the DARTS and NAS-Bench-201 families."""
