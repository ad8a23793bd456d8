"""What a run learns: each task reads its data, lines up its stages, and tests what they deliver."""
