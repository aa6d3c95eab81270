"""Real jobs on the one-node Grid Engine that .ci/sge-start provides."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import dask_pairs as dp
from tests.helpers.batch_jobs import SCORE_ARGUMENTS, run_submit, skip_or_fail, write_labels
from tests.helpers.processes import wait_until


def list_queued_jobs():
    return subprocess.check_output(["qstat"], text=True, timeout=60).splitlines()[2:]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty working directory. No job or TLS file may remain after the test."""
    if not (bin_directory := os.environ.get("SGE_TEST_BIN")):
        skip_or_fail(
            "Grid Engine is unavailable: as root, run .ci/sge-start and export SGE_TEST_BIN"
        )
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    wait_until(lambda: not list_queued_jobs(), timeout_seconds=45)
    assert not list(tmp_path.rglob("*.pem"))


def test_special_characters_in_names_give_exact_result(working_directory):
    name = "a b'\"$(touch injected)$JOB_ID:,\n#$ -h\n"
    expected = write_labels(name, f"t{name}")
    os.mkdir(output_directory := f"results {name}")
    output_path = f"{output_directory}/result.json"
    process = run_submit(
        *("sge", name, "--truth", f"t{name}", "--pred", "pred", "--output", output_path),
        *("--cores", "2", "--scratch", "local", "--scores", "ari", "--format", "json", "--wait"),
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["scores"] == expected.scores(["ari"])
    actual = dp.load(output_path)
    assert (actual.summary, actual.run.scheduler) == (expected.summary, "distributed")
    assert not list(working_directory.rglob("injected"))
    assert wait_until(lambda: not os.listdir("local"), timeout_seconds=45)


def test_deleted_driver_cancels_worker_jobs():
    write_labels()
    prologue = 'if [ "$JOB_NAME" != dask-pairs ]; then sleep 200; fi'
    process = run_submit("sge", *SCORE_ARGUMENTS, "--format=json", "--prologue", prologue)
    job = json.loads(process.stdout)
    wait_until(lambda: len(list_queued_jobs()) == 2)
    subprocess.run(["qdel", job["job"]], check=True, timeout=60)
    wait_until(lambda: not list_queued_jobs(), timeout_seconds=45)
    assert "Cancelled" in Path(job["log"]).read_text()
