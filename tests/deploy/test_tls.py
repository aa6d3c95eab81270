"""Every process that dask-pairs starts tolerates a peer's EOF, and requires mutual TLS."""

import os
import ssl
import subprocess

import dask.config
import pytest
from distributed import Client
from distributed.comm import CommClosedError

from dask_pairs.deploy.batch import SYSTEMS
from dask_pairs.deploy.batch.base import ResourceRequest
from dask_pairs.deploy.batch.driver import start_batch_cluster
from dask_pairs.deploy.batch.submission import BatchJob
from dask_pairs.deploy.connection import connect
from dask_pairs.model.options import Resources


def assert_contexts_tolerate_eof(client):
    # Nested, so that it is pickled by value.
    def get_context_settings(dask_worker=None, dask_scheduler=None):
        server = dask_worker or dask_scheduler
        contexts = [listener.server_args["ssl_options"] for listener in server.listeners]
        contexts.append(server.rpc.connection_args["ssl_context"])
        return [(int(context.options), int(context.verify_mode)) for context in contexts]

    client_context = client.connection_args["ssl_context"]
    settings_by_role = {
        "client": [(client_context.options, client_context.verify_mode)],
        "scheduler": client.run_on_scheduler(get_context_settings),
        "worker": client.run(get_context_settings).popitem()[1],
        "nanny": client.run(get_context_settings, nanny=True).popitem()[1],
    }
    for role, settings in settings_by_role.items():
        for options, verify_mode in settings:
            assert options & ssl.OP_IGNORE_UNEXPECTED_EOF, role
            assert verify_mode == ssl.CERT_REQUIRED, role


@pytest.fixture
def local_job(tmp_path, monkeypatch):
    """A job whose worker scripts run as child processes, instead of SLURM jobs."""
    processes = []

    def submit_script(script, job_name, log_path):
        # With exec, the process id is that of the nanny.
        setup, _, command = script.strip().rpartition("\n")
        processes.append(subprocess.Popen(["bash", "-c", f"{setup}\nexec {command}"]))
        return str(processes[-1].pid)

    def cancel_jobs(job_name):
        for process in processes:
            process.terminate()
            process.wait(60)

    def list_active_jobs(job_name):
        return [str(process.pid) for process in processes if process.poll() is None]

    monkeypatch.setattr(SYSTEMS["slurm"], "submit_job", submit_script)
    monkeypatch.setattr(SYSTEMS["slurm"], "cancel_jobs", cancel_jobs)
    monkeypatch.setattr(SYSTEMS["slurm"], "list_active_jobs", list_active_jobs)
    request = ResourceRequest(cores=1, memory="1GB", host="127.0.0.1")
    return BatchJob.create("slurm", request, {}, str(tmp_path / "result.json"))


def test_local_cluster_and_client_of_its_address_tolerate_eof():
    with connect(Resources(workers=1, threads=1)) as client:
        assert_contexts_tolerate_eof(client)
        settings = {
            "distributed.comm.tls.ca-file": client.security.tls_ca_file,
            "distributed.comm.tls.client.cert": client.security.tls_client_cert,
            "distributed.comm.tls.client.key": client.security.tls_client_key,
        }
        resources = Resources(scheduler=client.scheduler.address)
        with dask.config.set(settings), connect(resources) as second_client:
            assert_contexts_tolerate_eof(second_client)


def test_batch_cluster_tolerates_eof_and_failed_polls(local_job, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    get_thread_counts = Client.nthreads
    errors = [CommClosedError("connection reset")]

    def fail_once(client, **keywords):
        if errors:
            raise errors.pop()
        return get_thread_counts(client, **keywords)

    monkeypatch.setattr(Client, "nthreads", fail_once)
    with start_batch_cluster(local_job, 90, print) as client:
        assert not errors
        errors.append(CommClosedError("connection reset"))
        with connect(Resources(scheduler=client)):
            assert_contexts_tolerate_eof(client)
        assert not errors
        assert set(client.run(os.getenv, "OMP_NUM_THREADS").values()) == {"1"}
