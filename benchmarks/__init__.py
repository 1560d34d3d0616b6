"""Benchmarks. Each module runs with `python -m benchmarks.NAME`, and prints Markdown tables."""
