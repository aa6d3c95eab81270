import json
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import dask.config
import psutil
import pytest
from distributed import Client, LocalCluster, Security

import dask_pairs as dp
from dask_pairs.deploy import local_cluster
from dask_pairs.deploy.connection import connect
from dask_pairs.errors import ClusterError, InputError, LimitError
from dask_pairs.model.options import Resources
from tests.helpers.processes import (
    assert_loopback_without_http_routes,
    assert_unauthenticated_clients_rejected,
    get_listening_addresses,
    wait_until,
)

LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


def open_connection(**keywords):
    return connect(Resources(**keywords))


def get_connection_error(error_type=ClusterError, **keywords):
    with pytest.raises(error_type) as error_info, open_connection(**keywords):
        pass
    return str(error_info.value)


@contextmanager
def start_empty_cluster(**options):
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK_OPTIONS, **options) as cluster:
        yield cluster


@pytest.mark.parametrize("scheduler", [None, "threads", "sync"])
def test_in_process_scheduler_does_not_import_distributed(scheduler):
    code = f"""
import sys
from dask_pairs.deploy.connection import connect
from dask_pairs.model.options import Resources
with connect(Resources(scheduler={scheduler!r})) as client:
    print(client, "distributed" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"


def test_explicit_client_is_used_and_stays_open(client):
    with open_connection(scheduler=client) as actual_client:
        assert actual_client is client
    assert client.status == "running"


def test_active_client_is_used_unless_threads_are_requested(client):
    with (
        client.as_current(),
        open_connection() as default_client,
        open_connection(scheduler="threads") as threads_client,
    ):
        assert (default_client, threads_client) == (client, None)


def test_connect_inside_task_returns_no_client(client):
    def is_in_process():
        from distributed import get_client

        with get_client().as_current(), connect(Resources()) as actual_client:
            return actual_client is None

    assert client.submit(is_in_process).result()


def test_address_cluster_and_file_clients_are_closed_on_exit(client, tmp_path):
    # Client.write_scheduler_file fails whenever a worker's latest metrics have tuple keys.
    (path := tmp_path / "scheduler.json").write_text(
        json.dumps({"address": client.scheduler.address})
    )
    option_sets = (
        {"scheduler": client.scheduler.address},
        {"scheduler": client.cluster},
        {"scheduler_file": path},
    )
    for options in option_sets:
        with open_connection(**options) as actual_client:
            assert actual_client.nthreads() == client.nthreads()
        assert actual_client.status == "closed"
    assert client.submit(abs, -3).result() == 3


def test_unreachable_scheduler_raises_cluster_error():
    with socket.socket() as server_socket:
        server_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{server_socket.getsockname()[1]}"
        assert f"Cannot connect to the scheduler at {address}" in get_connection_error(
            scheduler=address, timeout=0.3
        )
        server_socket.listen()  # The socket now accepts connections and sends no data.
        assert "Cannot connect" in get_connection_error(scheduler=address, timeout=0.3)


@pytest.mark.parametrize("content", [None, "", "[]", json.dumps({"id": 1})])
def test_scheduler_file_without_address_raises_cluster_error(tmp_path, content):
    path = tmp_path / "scheduler.json"
    if content is not None:
        path.write_text(content)
    assert str(path) in get_connection_error(scheduler_file=path, timeout=0.1)


@pytest.mark.parametrize("scheduler", ["processes", "", 8786])
def test_invalid_scheduler_value_is_rejected(scheduler):
    assert '"threads", "sync"' in get_connection_error(InputError, scheduler=scheduler)


@pytest.mark.parametrize("timeout", [0, float("nan"), None])
def test_invalid_timeout_is_rejected(client, timeout):
    assert "timeout must be above 0" in get_connection_error(
        InputError, scheduler=client, timeout=timeout
    )


def test_empty_cluster_and_closed_client_raise_cluster_error():
    with start_empty_cluster() as cluster:
        with Client(cluster, set_as_default=False) as client:
            assert "No worker joined" in get_connection_error(scheduler=client, timeout=0.3)
        assert "closed" in get_connection_error(scheduler=client)


def test_connect_triggers_adaptive_scale_up():
    with start_empty_cluster(processes=False, protocol="tcp") as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        with open_connection(scheduler=cluster) as client:
            assert len(client.nthreads()) == 1


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ('__version__ = "0.0.1"', "has dask-pairs 0.0.1"),
        ("raise ModuleNotFoundError('dask_pairs')", "cannot import dask-pairs"),
    ],
)
def test_worker_version_mismatch_is_detected_during_and_before_run(
    tmp_path, source, expected_message
):
    (tmp_path / "dask_pairs.py").write_text(source)
    with start_empty_cluster(processes=False, protocol="tcp") as cluster:
        cluster.scale(1)
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        worker = None
        try:
            with (
                pytest.raises(ClusterError, match=expected_message),
                open_connection(scheduler=cluster) as active_client,
            ):
                worker = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
                active_client.wait_for_workers(2, timeout=90)
            assert expected_message in get_connection_error(scheduler=cluster)
        finally:
            if worker:
                worker.kill()
                worker.wait()


def test_tls_settings_come_from_dask_configuration(tmp_path):
    security = Security.temporary()
    (certificate := tmp_path / "certificate.pem").write_text(security.tls_client_cert)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    settings = {
        "distributed.comm.tls.ca-file": str(certificate),
        "distributed.comm.tls.client.cert": str(certificate),
        "distributed.comm.tls.client.key": str(key),
    }
    with start_empty_cluster(processes=False, security=security) as cluster:
        cluster.scale(1)
        assert "TLS" in get_connection_error(scheduler=cluster.scheduler_address, timeout=0.5)
        with dask.config.set(settings):
            result = dp.evaluate([0, 0, 1], [0, 0, 0], scheduler=cluster.scheduler_address)
    assert (result.pairs, result.run.scheduler) == ((1, 0, 2, 0), "distributed")


def test_local_workers_share_limits_require_tls_and_clean_up(tmp_path, monkeypatch):
    variable_names = "OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_", "PYTHONHASHSEED"
    for name in variable_names:
        monkeypatch.delenv(name, raising=False)
    initial_addresses = get_listening_addresses(os.getpid())
    scratch = tmp_path / "scratch"
    with open_connection(workers=2, threads=4, memory_limit="2GB", scratch=scratch) as client:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        assert [(worker["nthreads"], worker["memory_limit"]) for worker in workers] == [
            (2, 10**9)
        ] * 2
        assert all(worker["local_directory"].startswith(str(scratch)) for worker in workers)
        assert set(client.run(os.getenv, "OMP_NUM_THREADS").values()) == {"1"}
        pids = client.run(os.getpid).values()
        assert_loopback_without_http_routes(
            get_listening_addresses(os.getpid()) - initial_addresses
        )
        assert_unauthenticated_clients_rejected(client.scheduler.address)
        assert_unauthenticated_clients_rejected(next(iter(client.nthreads())))
    assert wait_until(lambda: not any(map(psutil.pid_exists, pids)))
    assert os.listdir(scratch) == []
    assert os.environ.keys().isdisjoint(variable_names)


def test_memory_limit_below_worker_minimum_is_rejected():
    assert "at least 2000MB, not '500MB'" in get_connection_error(
        LimitError, workers=4, memory_limit="500MB"
    )
    assert "at least 1000MB" in get_connection_error(LimitError, workers=2, memory_limit="512MB")
    assert "size such as" in get_connection_error(InputError, workers=1, memory_limit="invalid")


def test_script_without_main_guard_reports_the_guard(tmp_path):
    (script := tmp_path / "unguarded.py").write_text(
        "import dask_pairs\ndask_pairs.evaluate([0], [0], workers=1)\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=90)
    assert '__name__ == "__main__"' in process.stderr.strip().splitlines()[-1]


def test_local_workers_default_to_available_memory(monkeypatch):
    monkeypatch.setattr(local_cluster, "get_available_memory", lambda: 900 * 10**6)
    assert "only 900MB" in get_connection_error(LimitError, workers=2)
    with open_connection(workers=1, threads=1) as client:
        (worker,) = client.scheduler_info()["workers"].values()
    assert worker["memory_limit"] == 900 * 10**6


def test_local_worker_spill_failure_and_restart_are_logged(caplog):
    def fail_spill(dask_worker):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        dask_worker.data.evict()

    def get_warnings():
        records = caplog.records
        return "\n".join(
            record.message for record in records if record.name.startswith("dask_pairs")
        )

    with open_connection(workers=1, threads=1) as client:
        future = client.submit(os.urandom, 10**5)
        future.result()
        client.run(fail_spill)
        assert wait_until(lambda: "File too large" in get_warnings(), timeout_seconds=20)
        (pid,) = client.run(os.getpid).values()
        os.kill(pid, signal.SIGKILL)
        assert wait_until(lambda: "Restarting worker" in get_warnings(), timeout_seconds=20)
        client.wait_for_workers(1, timeout=90)
