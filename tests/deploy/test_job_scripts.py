"""BatchJob script rendering, which needs no batch system."""

import json
import math
import os
import subprocess

import dask.config
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dask_pairs.cli.error_handling import format_flag
from dask_pairs.deploy.batch import SYSTEMS
from dask_pairs.deploy.batch.base import ResourceRequest
from dask_pairs.deploy.batch.job_scripts import JobScriptBuilder
from dask_pairs.deploy.batch.shell import quote_for_shell
from dask_pairs.deploy.batch.submission import BatchJob
from dask_pairs.errors import DaskPairsError, InputError

SLURM = SYSTEMS["slurm"]
SPECIAL_CHARACTERS = "a b'\"$(touch injected)`touch injected`;%j\\\nEND\n#SBATCH --hold\r\n\x1b[2Jé"


def create_builder(**request):
    return JobScriptBuilder(SLURM, ResourceRequest(**{"cores": 4, "memory": "8GiB"} | request))


def render_worker_script(**request):
    return create_builder(**request).render_worker_script(
        "tls://SCHEDULER:1", "worker-1", "/tls", None
    )


def parse_directives(script):
    return [line[8:] for line in script.splitlines() if line.startswith("#SBATCH ")]


def set_jobqueue_config(**settings):
    import dask_jobqueue  # noqa: F401 (loads the defaults that these replace)

    return dask.config.set({f"jobqueue.slurm.{name}": value for name, value in settings.items()})


@given(st.binary(max_size=30).filter(lambda raw_bytes: b"\0" not in raw_bytes))
@example(SPECIAL_CHARACTERS.encode())
@example(b"$HOME ~ *")
def test_quoted_text_is_one_line_and_round_trips_through_bash(raw_bytes):
    quoted_text = quote_for_shell(os.fsdecode(raw_bytes))
    assert quoted_text.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {quoted_text}"]) == raw_bytes


def test_special_characters_reach_both_jobs_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (python := tmp_path / "python").write_text('#!/bin/bash\nprintf "%s\\0" "$@" >arguments\ncat\n')
    python.chmod(0o755)
    (tmp_path / SPECIAL_CHARACTERS).mkdir()
    tls_directory = SPECIAL_CHARACTERS.replace("\n", " ")
    with set_jobqueue_config(python=str(python)):
        request = ResourceRequest(cores=1, memory="1GB", directive=[], prologue=[])
        job = BatchJob.create(
            "slurm", request, {"truth": SPECIAL_CHARACTERS}, f"{SPECIAL_CHARACTERS}/result.json"
        )
        driver_script = job.render_driver_script()
        worker_script = job.script_builder.render_worker_script(
            "tls://SCHEDULER:1", "worker-1", tls_directory, SPECIAL_CHARACTERS
        )
    os.mkdir(job.log_directory)

    for script in driver_script, worker_script:
        assert "--hold" not in parse_directives(script)
        assert all(line.isprintable() for line in script.split("\n"))
        subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, check=True)
    with open(job.stdout_path) as stdout_file:
        assert BatchJob.from_json(stdout_file.read()) == job
    arguments = (tmp_path / "arguments").read_bytes().decode().split("\0")
    local_directory = arguments[arguments.index("--local-directory") + 1]
    assert os.path.dirname(local_directory) == str(tmp_path / SPECIAL_CHARACTERS)
    assert not os.path.exists(local_directory)
    assert arguments[arguments.index("--tls-key") + 1] == f"{tls_directory}/key.pem"
    assert not (tmp_path / "injected").exists()


def test_flags_become_directives_of_both_jobs():
    builder = create_builder(
        walltime="2:00:00", queue="long", account="lab", directive=["--qos=low"], prologue=["ml x"]
    )
    driver_script = builder.render_driver_script(["run"], json.dumps({}), "out")
    worker_script = builder.render_worker_script("tls://SCHEDULER:1", "worker-1", "/tls", None)
    for script in driver_script, worker_script:
        assert {"-t 2:00:00", "-p long", "-A lab", "--qos=low"} <= set(parse_directives(script))
        assert script.index("\nml x\n") < script.index(" -m ")
    assert {"--cpus-per-task=4", "--mem=8G"} <= set(parse_directives(worker_script))
    assert "--cpus-per-task=1" in parse_directives(driver_script)
    assert "--nthreads 4" in worker_script


def test_configuration_supplies_defaults_and_flags_override_it(tmp_path):
    with set_jobqueue_config(
        cores=6,
        memory="12GiB",
        processes=2,
        queue="site",
        account="site-account",
        interface="ib0",
        job_mem="99G",
        job_extra_directives=["--exclusive"],
        job_script_prologue=["module load site"],
        worker_extra_args=["--lifetime", "1h"],
        local_directory="$TMPDIR",
        log_directory=str(tmp_path / "logs"),
        scheduler_options={"port": 9000},
    ):
        request = ResourceRequest(queue="custom", directive=["--qos=low"], prologue=["custom"])
        job = BatchJob.create("slurm", request, {}, "result.json")
        worker_script = job.script_builder.render_worker_script(
            "tls://SCHEDULER:1", "worker-1", "/tls", None
        )
        assert job.script_builder.build_scheduler_options() == {"port": 9000, "interface": "ib0"}
        assert "--mem=2G" in parse_directives(job.render_driver_script())
    expected = {"-p custom", "-A site-account", "--exclusive", "--qos=low", "--mem=99G"}
    assert expected <= set(parse_directives(worker_script))
    for text in (
        "module load site\ncustom\n",
        "--nthreads 3",
        "--nworkers 2",
        "--interface ib0",
        "--lifetime 1h",
        "--local-directory $TMPDIR",
    ):
        assert text in worker_script
    assert job.log_path.startswith(str(tmp_path / "logs"))
    assert not (tmp_path / "logs").exists()


@pytest.mark.parametrize("network_options", [{}, {"interface": "ib0"}, {"host": "head.example"}])
def test_remote_workers_use_tls_and_bind_http_to_loopback(network_options):
    script = render_worker_script(**network_options)
    for text in "--protocol tls", "--tls-key /tls/key.pem", "--dashboard-address 127.0.0.1:0":
        assert text in script
    assert "--host" not in script
    assert ("--interface ib0" in script) == ("interface" in network_options)
    assert (
        network_options.items()
        <= create_builder(**network_options).build_scheduler_options().items()
    )


def test_sbatch_variables_rank_between_flags_and_configuration(monkeypatch):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "4:00:00")
    monkeypatch.setenv("SBATCH_PARTITION", "from-variable")
    monkeypatch.setenv("SBATCH_ACCOUNT", "from-variable")
    with set_jobqueue_config(queue="from-configuration", account="from-configuration"):
        actual = set(parse_directives(render_worker_script(account="from-flag")))
    assert {"-t 4:00:00", "-p from-variable", "-A from-flag"} <= actual
    assert create_builder().walltime_seconds == 4 * 3600


def test_directive_with_unbalanced_quote_is_rejected():
    with pytest.raises(DaskPairsError, match="Cannot parse the directive"):
        SLURM.submit_job(render_worker_script(directive=["--comment='a"]), "name", "job.log")


def test_loopback_host_overrides_configured_network():
    with set_jobqueue_config(
        interface="ib0", scheduler_options={"contact_address": "tls://head:1"}
    ):
        script = render_worker_script(host="127.0.0.1")
        options = create_builder(host="127.0.0.1").build_scheduler_options()
    assert "--host 127.0.0.1" in script
    assert "ib0" not in script
    assert options == {"host": "127.0.0.1", "interface": None}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"queue": "a\n#SBATCH --hold"}, "--queue"),
        ({"account": "a --hold"}, "--account"),
        ({"interface": "$(touch injected)"}, "--interface"),
        ({"directive": ["--qos=a\ntouch injected"]}, "--directive"),
        ({"host": "127.0.0.1", "interface": "lo"}, "only one"),
        ({"walltime": "2h"}, "HH:MM:SS"),
        ({"memory": "invalid"}, "--memory"),
        ({"memory": "4000"}, "at least 500MB, not '4000'"),
        ({"driver_memory": "1MB"}, "--driver-memory must be at least"),
        ({"processes": 5}, "--processes"),
        ({"cores": None}, "--cores"),
    ],
)
def test_invalid_request_names_the_option(options, expected_message):
    with pytest.raises(DaskPairsError) as error_info:
        create_builder(**options)
    assert expected_message in error_info.value.format_message(format_flag)


def test_slurm_walltime_formats_are_parsed():
    expected_seconds = {"90": 5400, "1:30": 90, "1:00:05": 3605, "2-3": 183600, "1-0:1": 86460}
    expected_seconds |= {"1-1:1:1": 90061, "0": math.inf, "UNLIMITED": math.inf}
    assert {text: SLURM.parse_walltime(text) for text in expected_seconds} == expected_seconds
    with pytest.raises(InputError):
        SLURM.parse_walltime("1:2:3:4")


@pytest.mark.parametrize(
    ("options", "expected_directive"),
    [
        ({"memory": "500GB"}, "--mem=2G"),
        ({"jobs": 100, "processes": 2}, "--mem=4G"),
        ({"driver_memory": "16GiB"}, "--mem=16G"),
    ],
)
def test_driver_memory_depends_on_worker_count_only(options, expected_directive):
    script = create_builder(**options).render_driver_script(["run"], "{}", "out")
    assert {expected_directive, "--requeue"} <= set(parse_directives(script))
