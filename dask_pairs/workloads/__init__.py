"""Seeded sample datasets of any size, for `dask-pairs generate`, the benchmark and the tests."""

from dask_pairs.workloads.catalog import WORKLOADS, Workload
from dask_pairs.workloads.generation import generate

__all__ = ["WORKLOADS", "Workload", "generate"]
