"""The search methods. Each only proposes architectures, and none imports another."""
