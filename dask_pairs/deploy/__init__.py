"""Connects to a Dask cluster, or starts one locally or on a batch system."""
