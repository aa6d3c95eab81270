"""Directives of each batch system, and PBS and LSF jobs on stub commands."""

import json
import os
from pathlib import Path

import pytest

import dask_pairs as dp
from dask_pairs.deploy.batch import SYSTEMS
from dask_pairs.deploy.batch.base import ResourceRequest
from dask_pairs.deploy.batch.job_scripts import JobScriptBuilder
from dask_pairs.errors import ClusterError, InputError
from tests.helpers.batch_jobs import SCORE_ARGUMENTS, run_submit, write_labels
from tests.helpers.processes import wait_until

# Prints the documented formats. A job is a process group, with its name in the file jobs/PID.
STUB_SCRIPT = r"""#!/bin/bash
jobs_directory=$(dirname "$0")/jobs
start_job() {
    script=$(mktemp "$jobs_directory/../script-XXXXXX")
    cat >"$script"
    cd /
    setsid bash -c 'trap : TERM; bash "$1"; rm "$2/$$"' - "$script" "$jobs_directory" &>/dev/null &
    echo "$1" >"$jobs_directory/$!"
}
case $(basename "$0") in
    qsub) start_job "$2"; echo "$!.server.example" ;;
    bsub) start_job "$2"; echo "Job <$!> is submitted to default queue <normal>." ;;
    qselect) cd "$jobs_directory"; grep -lsx -- "$4" * | sed 's/$/.server/' ;;
    bjobs)
        cd "$jobs_directory"
        rows=$(grep -Hs . * | tr : ' ')
        [[ $rows ]] || { echo "No unfinished job found" >&2; exit 255; }
        echo "$rows" ;;
    qdel | bkill) for job_id; do kill -- "-$job_id"; done ;;
esac
"""


@pytest.fixture
def jobs_directory(tmp_path, tmp_path_factory, monkeypatch):
    """Put the stub commands on the PATH, and return the directory that lists their jobs."""
    bin_directory = tmp_path_factory.mktemp("bin")
    for program in "qsub", "qselect", "qdel", "bsub", "bjobs", "bkill":
        (bin_directory / program).write_text(STUB_SCRIPT)
        (bin_directory / program).chmod(0o755)
    (bin_directory / "jobs").mkdir()
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    return bin_directory / "jobs"


def render_directives(system_name, **options):
    """Return the directives of the driver script and of the worker script."""
    request = ResourceRequest(cores=4, memory="16GiB", queue="long", account="lab", **options)
    builder = JobScriptBuilder(SYSTEMS[system_name], request)
    scripts = (
        builder.render_driver_script(["run"], "{}", "out"),
        builder.render_worker_script("tls://SCHEDULER:1", "worker-1", "/tls", None),
    )
    assert "--tls-key /tls/key.pem" in scripts[1]
    return [
        {line.partition(" ")[2] for line in script.splitlines()[1:] if line.startswith("#")}
        for script in scripts
    ]


@pytest.mark.parametrize(
    ("system_name", "expected_common", "expected_driver", "expected_worker"),
    [
        (
            "pbs",
            {"-q long", "-A lab", "-l walltime=01:30:01", "-V"},
            {"-l select=1:ncpus=1:mem=1917MB", "-r y"},
            {"-l select=1:ncpus=4:mem=16GB"},
        ),
        ("lsf", {"-q long", '-P "lab"', "-W 91"}, {"-n 1", "-r"}, {"-n 4", '-R "span[hosts=1]"'}),
        (
            "sge",
            {"-q long", "-P lab", "-l h_rt=01:30:01", "-V"},
            {"-l mem_free=1917M", "-r y"},
            {"-l mem_free=4096M", "-pe smp 4"},
        ),
    ],
)
def test_flags_become_directives(system_name, expected_common, expected_driver, expected_worker):
    driver, worker = render_directives(system_name, walltime="01:30:01", directive=["-x"])
    assert expected_common | {"-x"} <= driver & worker
    assert expected_driver <= driver - worker
    assert expected_worker <= worker - driver


def test_parallel_environment_directive_applies_to_workers_only():
    driver, worker = render_directives("sge", directive=["-pe threads 4"])
    assert [line for line in [*driver, *worker] if line.startswith("-pe")] == ["-pe threads 4"]
    assert "-pe threads 4" in worker


def test_walltime_uses_the_units_of_each_system():
    actual = {name: system.parse_walltime("90") for name, system in SYSTEMS.items()}
    assert actual == {"slurm": 5400, "pbs": 90, "lsf": 5400, "sge": 90}
    assert [SYSTEMS[name].parse_walltime("1:30") for name in ("pbs", "lsf")] == [90, 5400]
    with pytest.raises(InputError, match="HH:MM:SS or SS, not '1:30'"):
        SYSTEMS["sge"].parse_walltime("1:30")


@pytest.mark.parametrize("system_name", ["pbs", "lsf"])
def test_submitted_job_gives_exact_result(jobs_directory, system_name):
    expected = write_labels()
    process = run_submit(system_name, *SCORE_ARGUMENTS, "--wait", "--format=json", "--scores=ari")
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["scores"] == expected.scores(["ari"])
    assert dp.load("result.json").summary == expected.summary
    assert wait_until(lambda: not os.listdir(jobs_directory))
    (log_directory,) = Path().glob("_result-logs-*")
    expected_names = {"driver.log", "worker-1.log", "scores.txt", "_SUCCESS"}
    assert set(os.listdir(log_directory)) == expected_names


@pytest.mark.parametrize("system_name", ["pbs", "lsf"])
def test_failed_driver_is_reported_with_its_log(jobs_directory, system_name):
    write_labels()
    prologue = "echo no such module; sleep 0.5; exit 3"
    process = run_submit(system_name, *SCORE_ARGUMENTS, "--wait", "--prologue", prologue)
    assert process.returncode == 1
    assert "no such module" in process.stderr
    assert "ended as FAILED" in process.stderr


@pytest.mark.parametrize("system_name", ["pbs", "lsf"])
def test_failed_status_query_raises_cluster_error(jobs_directory, system_name):
    for program in "qselect", "bjobs":
        (jobs_directory.parent / program).write_text("#!/bin/sh\necho server is down >&2; exit 1")
    with pytest.raises(ClusterError, match="server is down"):
        SYSTEMS[system_name].get_exit_status("1", "_SUCCESS")


def test_checkpoint_is_embedded_as_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labels()
    process = run_submit("pbs", *SCORE_ARGUMENTS, "--checkpoint", "state", "--dry-run")
    assert f'"checkpoint": "{tmp_path}/state"' in process.stdout
