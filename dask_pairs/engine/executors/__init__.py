"""Runs tree reductions on a Dask scheduler."""
