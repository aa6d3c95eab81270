"""Benchmarks of dask-pairs against other tools. Run `python -m benchmarks --help` in a clone."""
