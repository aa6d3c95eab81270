from dask.system import CPU_COUNT

from dask_pairs.deploy.system_cpu import get_cpu_count, iter_cgroup_cpu_quotas


def test_quotas_include_ancestor_cgroups_of_both_versions(tmp_path):
    (tmp_path / "cgroup").write_text("0::/job/step\n4:cpu,cpuacct:/slurm\n3:memory:/other\n")
    for name, content in {
        "job/step/cpu.max": "max 100000",
        "job/cpu.max": "250000 100000",
        "cpu/slurm/cpu.cfs_quota_us": "50000",
        "cpu/slurm/cpu.cfs_period_us": "100000",
        "cpu/cpu.cfs_quota_us": "-1",
        "cpu/cpu.cfs_period_us": "100000",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert list(iter_cgroup_cpu_quotas(tmp_path / "cgroup", tmp_path)) == [3, 1]


def test_cpu_count_does_not_exceed_that_of_dask():
    assert 1 <= get_cpu_count() <= CPU_COUNT
