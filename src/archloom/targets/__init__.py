"""Where a network will run: the runtimes, what a network costs on them, and the limits on that cost."""
