"""CLI tests that need a subprocess: imports, terminals, pipes and signals."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import dask_pairs as dp
from tests.helpers.processes import wait_until

BASE_COMMAND = [sys.executable, "-m", "dask_pairs"]
SCORE_COMMAND = [*BASE_COMMAND, "score", "labels.parquet", "--truth", "truth", "--pred", "pred"]
# Blocks a worker at startup, or at its first task, until the test removes the file "blocked".
BLOCKING_PRELOAD_SCRIPT = """
import os, time

def block_at_startup(worker):
    open("blocked", "w").close()
    while os.path.exists("blocked"):
        time.sleep(0.05)

def block_at_first_task(worker):
    def block_executor_thread():
        while not worker.state.tasks:
            time.sleep(0.05)
        block_at_startup(worker)

    worker.executors["default"].submit(block_executor_thread)
"""

pytestmark = pytest.mark.usefixtures("run_cli")


def test_version_flag_prints_package_version():
    output = subprocess.check_output([*BASE_COMMAND, "--version"], text=True)
    assert output == f"dask-pairs {dp.__version__}\n"


@pytest.mark.parametrize("command", ["", "score", "generate", "submit slurm"])
def test_help_imports_no_heavy_module(command):
    arguments = [sys.executable, "-X", "importtime", *BASE_COMMAND[1:], *command.split(), "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported_modules = {row.rpartition("|")[2].strip() for row in process.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & {"numpy", "pyarrow", "numba", "dask", "distributed", "rich"}


def test_progress_bar_on_terminal_keeps_stdout_valid_json():
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*SCORE_COMMAND, "--format", "json"],
        stdout=subprocess.PIPE,
        stderr=slave_fd,
        env=environment,
    ) as process:
        os.close(slave_fd)
        terminal_output = b""
        with suppress(OSError):  # Linux raises EIO when the pseudoterminal is closed.
            while chunk := os.read(master_fd, 4096):
                terminal_output += chunk
        os.close(master_fd)
        assert json.load(process.stdout)["n"] == 6
    assert b"Counting" in terminal_output


def test_closed_stdout_pipe_writes_no_error():
    with subprocess.Popen(SCORE_COMMAND, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_local_workers_write_nothing_to_stderr():
    process = subprocess.run(
        [*SCORE_COMMAND, "--workers=2", "--format=json"], capture_output=True, timeout=90
    )
    document = json.loads(process.stdout)
    assert (document["pairs"]["yy"], document["scheduler"], process.stderr) == (
        2,
        "distributed",
        b"",
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("setup_function", ["block_at_startup", "block_at_first_task"])
def test_signal_cleans_up_without_traceback(tmp_path, signal_number, setup_function):
    (tmp_path / "preload.py").write_text(
        f"{BLOCKING_PRELOAD_SCRIPT}\ndask_setup = {setup_function}\n"
    )
    environment = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['preload.py']"}
    with subprocess.Popen(
        [*SCORE_COMMAND, "--workers=1", "--threads=1", "--scratch=scratch"],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        wait_until((tmp_path / "blocked").exists)
        children = psutil.Process(process.pid).children()
        # A terminal sends Ctrl-C to the process group.
        (os.killpg if signal_number == signal.SIGINT else os.kill)(process.pid, signal_number)
        os.remove("blocked")
        output = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in output
    assert os.listdir("scratch") == []
    assert wait_until(lambda: all(map(has_exited, children)))


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
