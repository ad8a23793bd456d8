"""MixPath (Chu, Lu, Li and Zhang, 2023): one multi-path supernet, whose sub-networks an evolution searches."""
