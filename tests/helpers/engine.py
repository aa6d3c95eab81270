"""Configurations and clusters that make the engine shuffle small inputs."""

import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np

from dask_pairs.engine.config import EngineConfig
from tests.helpers.datasets import generate_noisy_labels, write_parts

REPOSITORY_ROOT = Path(__file__).parents[2]
# The stages of `write_join_job` with `save_table`, in order.
STAGE_NAMES = [
    "Sharding ids",
    "Counting",
    "Sampling",
    "Repartitioning",
    "Truth clusters",
    "Predicted clusters",
    "Explaining",
    "Saving",
]


def create_small_config(max_shard_bytes=10**8, shuffle_memory_bytes=0, **overrides):
    """Return an `engine_config` that splits any input into tasks.

    Below 10 MB, `max_shard_bytes` also limits the shuffle memory to `shuffle_memory_bytes`.
    """
    thresholds = {
        "min_shard_limit": min(max_shard_bytes, 10**6),
        "max_shard_limit": max_shard_bytes,
        "shuffle_memory_bytes": shuffle_memory_bytes if max_shard_bytes < 10**7 else None,
        "min_task_bytes": 1,
    }
    return EngineConfig(**thresholds | overrides)


def create_loopback_client(**options):
    """Return a client of two worker processes. It is not the default client."""
    from distributed import Client

    defaults = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "set_as_default": False,
    }
    return Client(**defaults | options)


def count_cells(truth, pred):
    """Return {(truth, pred): count} for two arrays."""
    return Counter(zip(truth.tolist(), pred.tolist(), strict=True))


def write_join_job(directory, row_count=6000):
    """Write a join that runs every stage. Return its keywords for `evaluate`, and its cells."""
    truth, pred = generate_noisy_labels(row_count, row_count // 4)
    ids = np.arange(row_count)
    truth[::3], pred[::3] = -1, -ids[::3]  # A heavy key, which needs repartitioning.
    keywords = {
        "truth": "t",
        "pred": "p",
        "data": str(write_parts(directory / "truth", 8, id=ids, t=truth)),
        "pred_data": str(write_parts(directory / "pred", 8, id=ids[::-1], p=pred[::-1])),
        "on": "id",
        "explain": 2,
    }
    return keywords, count_cells(truth, pred)


def run_python(code, *arguments, **options):
    """Run `code` in a new interpreter that can import `tests`."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=180, cwd=REPOSITORY_ROOT, **options
    )
