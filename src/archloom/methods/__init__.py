"""Search methods. Each only proposes architectures; none imports another."""
