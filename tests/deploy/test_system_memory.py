import os
import platform
import resource

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.deploy.system_memory import iter_cgroup_available_bytes


def test_available_bytes_include_limits_of_ancestor_cgroups(tmp_path):
    (tmp_path / "cgroup").write_text("0::/job/step\n4:cpu,memory:/slurm\n3:cpu:/other\n")
    for directory, limit_file, limit, statistics in [
        ("job/step", "memory.max", "max", "anon 1"),
        ("job", "memory.max", "1000", "file 900\nanon 100"),
        ("memory/slurm", "memory.limit_in_bytes", "500", "rss 1\ntotal_rss 50"),
    ]:
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
        (tmp_path / directory / limit_file).write_text(limit + "\n")
        (tmp_path / directory / "memory.stat").write_text(statistics)
    assert list(iter_cgroup_available_bytes(tmp_path / "cgroup", tmp_path)) == [900, 450]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is part of glibc")
def test_workers_reuse_freed_memory_only_during_a_job(client):
    def count_page_faults():
        initial_count = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(10):
            np.ones(3_000_000, np.uint8)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - initial_count

    def record_page_faults(stage, fraction):
        if stage == "Counting" and fraction == 1:
            counts_during_job.update(client.run(count_page_faults))

    assert set(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {"65536"}
    counts_during_job = {}
    dp.evaluate([0, 1], [0, 0], scheduler=client, progress=record_page_faults)
    address = min(counts_during_job, key=counts_during_job.get)
    assert client.run(count_page_faults)[address] > 3 * counts_during_job[address]
