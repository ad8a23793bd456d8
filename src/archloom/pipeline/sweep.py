"""Where benchmarks/sweep.py finds this constant."""

from archloom.stages.sweep import GATHER_BELOW

__all__ = ["GATHER_BELOW"]
