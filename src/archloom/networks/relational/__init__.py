"""Stock networks whose layers exchange messages along a relational graph."""
