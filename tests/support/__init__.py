"""Data and slow, obvious calculations that the tests and benchmarks share."""
