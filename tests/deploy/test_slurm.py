"""Real jobs on the one-node SLURM that .ci/slurm-start provides."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dask_pairs as dp
from dask_pairs.deploy.batch import SYSTEMS
from docs.refresh.pages import ROOT, list_shell_commands, render_page
from tests.helpers.batch_jobs import SCORE_ARGUMENTS, run_submit, skip_or_fail, write_labels
from tests.helpers.processes import (
    assert_loopback_without_http_routes,
    assert_unauthenticated_clients_rejected,
    get_listening_addresses,
    wait_until,
)

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
# Occupies the worker's only thread until the test creates the file "unblock".
BLOCKING_PRELOAD_SCRIPT = """
import os, time

def wait_for_file():
    while not os.path.exists("unblock"):
        time.sleep(0.05)

def dask_setup(worker):
    worker.executors["default"].submit(wait_for_file)
"""
# Once the checkpoint contains a finished task, creates "blocked" and blocks until "unblock" exists.
CHECKPOINT_PRELOAD_SCRIPT = """
import glob, os, time
from distributed import WorkerPlugin
from dask_pairs.engine.shuffle.task_file import FileLocation, list_stored_results

def wait_for_file():
    open("blocked", "w").close()
    while not os.path.exists("unblock"):
        time.sleep(0.05)

class BlockingPlugin(WorkerPlugin):
    def setup(self, worker):
        self.executor = worker.executors["default"]

    def transition(self, key, start, finish, **details):
        if any(list_stored_results(FileLocation(path)) for path in glob.glob("checkpoint/*")):
            self.executor.submit(wait_for_file)

async def dask_setup(worker):
    await worker.plugin_add(BlockingPlugin())
"""


def run_command(*command):
    return subprocess.check_output(command, text=True, timeout=60)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, tmp_path_factory, monkeypatch):
    """An empty working directory. No job submitted from it may remain after the test."""
    if not (shutil.which("sbatch") and os.environ.get("SLURM_CONF")):
        skip_or_fail("SLURM is unavailable: as root, run .ci/slurm-start and export SLURM_CONF")
    if len(set(run_command("sinfo", "--noheader", "--format=%n").split())) != 1:
        skip_or_fail("these tests use only loopback, so they need a SLURM of one node")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path_factory.mktemp("config")))
    yield tmp_path
    try:
        wait_until(lambda: not list_queued_jobs(tmp_path), timeout_seconds=45)
    finally:
        for job_id in list_queued_jobs(tmp_path):
            run_command("scancel", job_id)
    assert not list(tmp_path.rglob("*.pem"))


def list_queued_jobs(working_directory):
    """Return the ids of the active jobs that were submitted from `working_directory`."""
    lines = run_command("squeue", "--all", "--noheader", "--format=%i %Z").splitlines()
    return sorted(
        (line.split()[0] for line in lines if line.endswith(f" {working_directory}")), key=int
    )


def submit_job(*arguments):
    return run_submit("slurm", *arguments)


def install_worker_preload(script):
    Path("preload.py").write_text(script)
    settings = {"jobqueue": {"slurm": {"worker-extra-args": ["--preload", "preload.py"]}}}
    Path(os.environ["DASK_CONFIG"], "preload.yaml").write_text(json.dumps(settings))


def submit_blocked_job(*arguments):
    """Submit a job whose worker blocks, and return the driver's id and log once it has joined."""
    install_worker_preload(BLOCKING_PRELOAD_SCRIPT)
    process = submit_job(*SCORE_ARGUMENTS, *arguments)
    assert process.returncode == 0, process.stderr
    driver_id, log_path = re.match(r"Submitted job (\d+)\nLog: (.*)\n", process.stdout).groups()
    log_path = Path(log_path)
    wait_until(lambda: log_path.exists() and "workers have joined" in log_path.read_text())
    return driver_id, log_path


def get_exit_status(job_id):
    return SYSTEMS["slurm"].get_exit_status(job_id, "unused")


def build_worker_prologue(command):
    return "--prologue", f'if [ "$SLURM_JOB_NAME" != dask-pairs ]; then {command}; fi'


def get_job_listening_addresses(job_id):
    pids = re.findall(r"^(\d+) ", run_command("scontrol", "listpids", job_id), re.MULTILINE)
    return set().union(*(get_listening_addresses(int(pid)) for pid in pids))


def test_special_characters_in_names_give_exact_result(working_directory):
    name = "a b'\"$(touch injected)`touch injected`%j%%\n#SBATCH --hold\n"
    truth, pred = f"t{name}", f"--p{name}"
    expected = write_labels(name, truth, pred)
    os.mkdir(output_directory := f"results {name}")
    process = submit_job(
        *(name, "--truth", truth, f"--pred={pred}", "--output", f"{output_directory}/{name}.json"),
        *("--scratch", f"scratch {name}", "--jobs", "2", "--scores", "ari,matching_accuracy"),
        *("--wait", "--format", "json"),
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["scores"] == expected.scores(["ari", "matching_accuracy"])
    actual = dp.load(f"{output_directory}/{name}.json")
    assert (actual.summary, actual.run.scheduler) == (expected.summary, "distributed")
    assert re.search(r"^[\d :-]+ Counting: 100%$", process.stderr, re.MULTILINE)
    assert "\x1b" not in process.stderr
    assert not list(working_directory.rglob("injected"))
    wait_until(lambda: not list_queued_jobs(working_directory))
    assert os.listdir(f"scratch {name}") == []


def test_running_job_requires_tls_and_replaces_lost_worker(working_directory):
    expected = write_labels()
    driver_id, log_path = submit_blocked_job()
    (worker_id,) = set(list_queued_jobs(working_directory)) - {driver_id}

    assert_loopback_without_http_routes(get_job_listening_addresses(driver_id))
    assert_loopback_without_http_routes(get_job_listening_addresses(worker_id))
    assert_unauthenticated_clients_rejected(re.search(r"tls://\S+", log_path.read_text())[0])
    (key_path,) = working_directory.rglob("key.pem")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (key_path, key_path.parent)] == [
        0o600,
        0o700,
    ]

    run_command("scancel", worker_id)
    wait_until(lambda: log_path.read_text().count("Submitted worker job") == 2)
    (working_directory / "unblock").touch()
    assert wait_until(lambda: get_exit_status(driver_id)).exit_code == 0, log_path.read_text()
    assert dp.load("result.json").summary == expected.summary


def test_requeued_driver_resumes_from_checkpoint(working_directory):
    expected = write_labels(rows_per_file=1_000_000)
    install_worker_preload(CHECKPOINT_PRELOAD_SCRIPT)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(submit_job, *SCORE_ARGUMENTS, "--checkpoint=checkpoint", "--wait")
        try:
            wait_until(lambda: Path("blocked").exists() or future.done())
            driver_id, _ = list_queued_jobs(working_directory)
            run_command("scontrol", "requeue", driver_id)
            wait_until(lambda: list_queued_jobs(working_directory) == [driver_id])
        finally:
            Path("unblock").touch()
        process = future.result()
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("The scheduler is at") == 2
    actual = dp.load("result.json")
    assert actual.summary == expected.summary
    assert actual.run.resumed_tasks > 0
    assert os.listdir("checkpoint") == []


def test_cancelled_driver_cancels_workers_and_keeps_previous_result(working_directory):
    write_labels()
    (working_directory / "result.json").write_text("previous")
    # The jobs exceed the node's capacity, so some stay pending.
    job = json.loads(
        submit_job(
            *SCORE_ARGUMENTS, "--jobs=6", "--format=json", *build_worker_prologue("sleep 200")
        ).stdout
    )
    wait_until(lambda: len(list_queued_jobs(working_directory)) == 7)
    run_command("scancel", job["job"])
    wait_until(lambda: not list_queued_jobs(working_directory))
    assert get_exit_status(job["job"]).state == "CANCELLED"
    assert "Cancelled" in Path(job["log"]).read_text()
    assert (working_directory / "result.json").read_text() == "previous"


def test_workers_exit_after_driver_sigkill(working_directory):
    write_labels()
    driver_id, _ = submit_blocked_job()
    run_command("scancel", "--full", "--signal=KILL", driver_id)
    wait_until(lambda: get_exit_status(driver_id))
    (working_directory / "unblock").touch()
    assert wait_until(lambda: not list_queued_jobs(working_directory))
    for key in list(working_directory.rglob("*.pem")):  # The killed driver could not remove them.
        key.unlink()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([*build_worker_prologue("sleep 200"), "--timeout", "1"], "No worker joined within 1 s"),
        (build_worker_prologue("echo no such module; exit 1"), "worker-1.log ends: no such module"),
        (build_worker_prologue("cd /"), "every worker must see the same paths"),
        (("--host", "127.0.0.1:x"), "The scheduler did not start"),
        (build_worker_prologue("cd old"), "has dask-pairs 0.0.1"),
    ],
    ids=["worker timeout", "worker exit", "missing path", "invalid host", "version mismatch"],
)
def test_failed_job_reports_its_cause(working_directory, arguments, expected_message):
    write_labels()
    (working_directory / "old").mkdir()
    (working_directory / "old/dask_pairs.py").write_text(
        f'__version__ = "0.0.1"\n__path__ = {dp.__path__}'
    )
    # This path resolves to the data only in processes with this working directory.
    process = submit_job("/proc/self/cwd/labels", *SCORE_ARGUMENTS[1:], "--wait", *arguments)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert "Traceback" not in process.stderr
    assert not (working_directory / "result.json").exists()


def test_rejected_submission_leaves_no_files(working_directory):
    write_labels()
    process = submit_job(*SCORE_ARGUMENTS, "--queue", "absent")
    assert process.returncode == 1
    assert re.fullmatch(r"Error: sbatch failed: .*partition.*\n", process.stderr)
    assert os.listdir(working_directory) == ["labels"]


@pytest.mark.parametrize("name", ["100%j%%.log", "back\\slash %j.log"])
def test_log_path_is_literal_and_exit_code_is_reported(working_directory, name):
    system = SYSTEMS["slurm"]
    job = system.submit_job(
        "#!/bin/sh\necho output\nexit 3\n", "test", str(working_directory / name)
    )
    assert wait_until(lambda: get_exit_status(job)) == ("FAILED", 3)
    assert (working_directory / name).read_text() == "output\n"


def test_flags_override_sbatch_variables(working_directory, monkeypatch):
    write_labels()
    variables = {
        "PARTITION": "absent",
        "ACCOUNT": "other",
        "TIMELIMIT": "99",
    }
    variables |= {"MEM_PER_NODE": "3G", "ARRAY_INX": "0-1", "WAIT": "1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    flags = "--queue=tests", "--account=lab", "--directive=--comment='a b' # ignored"
    process = submit_job(
        *SCORE_ARGUMENTS, *flags, "--format=json", *build_worker_prologue("sleep 200")
    )
    assert process.returncode == 0, process.stderr
    try:
        wait_until(lambda: len(list_queued_jobs(working_directory)) == 2)
        job_ids = ",".join(list_queued_jobs(working_directory))
        rows = run_command(
            "squeue", "--noheader", f"--jobs={job_ids}", "--sort=i", "--format=%P %a %l %m %K %k"
        )
    finally:
        run_command("scancel", json.loads(process.stdout)["job"])
    assert rows.splitlines() == [f"tests lab 5:00 {memory} N/A a b" for memory in ("2G", "954M")]


def test_jobs_in_hidden_partition_are_active(working_directory, monkeypatch):
    # SLURM hides no partition from root, so squeue runs as an ordinary user.
    switch_user = "setpriv --reuid=65534 --regid=65534 --clear-groups" if os.getuid() == 0 else ""
    (working_directory / "squeue").write_text(
        f'#!/bin/sh\nexec {switch_user} {shutil.which("squeue")} "$@"\n'
    )
    (working_directory / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{working_directory}:{os.environ['PATH']}")
    system = SYSTEMS["slurm"]
    script = "#!/bin/sh\n#SBATCH --partition=hidden --hold\ntrue\n"
    job_id = system.submit_job(script, "hidden-job", str(working_directory / "job.log"))
    try:
        assert system.list_active_jobs("hidden-job") == [job_id]
        assert get_exit_status(job_id) is None
    finally:
        system.cancel_jobs("hidden-job")
    assert system.list_active_jobs("hidden-job") == []


def test_example_script_gives_equal_results(working_directory, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    command = ["bash", EXAMPLES_DIRECTORY / "slurm.sh", "--host", "127.0.0.1"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert process.returncode == 0, process.stderr
    assert dp.load("cluster.json").summary == dp.load("laptop.json").summary


def test_guide_example_equals_local_result(working_directory):
    page = ROOT / "docs/guides/slurm.md"
    render_page(page, working_directory)
    submit_arguments, show_arguments = list_shell_commands(page)
    process = run_submit(*submit_arguments[1:])
    assert process.returncode == 0, process.stderr
    local_result, job_result = dp.load(*show_arguments[1:]).values()
    assert (job_result.summary, job_result.run.scheduler) == (local_result.summary, "distributed")
