"""What the methods share: their context, and the tools for searching under limits."""
