import os
from pathlib import Path

import pytest

from dask_pairs.deploy.batch.base import ResourceRequest
from dask_pairs.deploy.batch.driver import start_batch_cluster
from dask_pairs.deploy.batch.submission import BatchJob
from dask_pairs.errors import ClusterError


def test_driver_removes_jobs_and_files_of_killed_attempt(tmp_path, monkeypatch):
    request = ResourceRequest(cores=1, memory="1GB", host="127.0.0.1")
    job = BatchJob.create("slurm", request, {}, str(tmp_path / "result.json"))
    key_path = Path(job.log_directory, f"tls-{job.submission_id}", "key.pem")
    block_path = Path(job.default_scratch_directory, "block")
    for path in key_path, block_path:
        path.parent.mkdir(parents=True)
        path.write_text("stale")
    cancelled_names = []

    def submit_job(script, job_name, log_path):
        assert cancelled_names == [job_name]
        assert "PRIVATE KEY" in key_path.read_text()
        assert not block_path.exists()
        raise ClusterError("submission rejected")

    monkeypatch.setattr(job.system, "submit_job", submit_job)
    monkeypatch.setattr(job.system, "cancel_jobs", cancelled_names.append)
    with pytest.raises(ClusterError, match="rejected"), start_batch_cluster(job, 90, print):
        pass
    assert len(cancelled_names) == 2
    assert os.listdir(job.log_directory) == []
