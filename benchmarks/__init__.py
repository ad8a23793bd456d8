"""Benchmarks: python -m benchmarks NAME [--data PATH] [--json]."""
