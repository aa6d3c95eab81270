"""A scheduler and two workers that share only the input files, on a private virtual network."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from uuid import uuid4

import numpy as np
import pytest

from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import REPOSITORY_ROOT, count_cells
from tests.helpers.oracle import compute_expected_summary

# The addresses exist only inside the namespaces, which have no route to the host.
SCHEDULER_HOST, WORKER_HOSTS = "10.77.0.1", ["10.77.0.2", "10.77.0.3"]
SCHEDULER_ADDRESS = f"tcp://{SCHEDULER_HOST}:8786"
DRIVER_SCRIPT = """
import json, sys
from distributed import Client
import dask_pairs as dp
from dask_pairs.engine.config import Strategy
from tests.helpers.engine import create_small_config

with Client(sys.argv[1], timeout=90) as client:
    client.wait_for_workers(2, 90)
    config = create_small_config(int(sys.argv[2]), forced_strategy=Strategy.RECORD_TREE)
    result = dp.evaluate("t", "p", **json.loads(sys.argv[3]), engine_config=config)
print(json.dumps([result.pairs, result.run.route, result.run.spilled_bytes]))
"""


def run_command(command):
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


class NamespaceCluster:
    """The driver runs in the scheduler's namespace. Each worker has a private scratch mount."""

    def __init__(self, directory, cleanup):
        self.namespaces = [f"dask-pairs-{uuid4().hex[:8]}" for _ in range(3)]
        self.scratch_directory, self._cleanup = directory, cleanup
        for namespace in self.namespaces:
            run_command(f"ip netns add {namespace}")
            cleanup.callback(run_command, f"ip netns delete {namespace}")
            run_command(f"ip -n {namespace} link set dev lo up")
        scheduler, *workers = self.namespaces
        run_command(f"ip -n {scheduler} link add name eth0 type bridge")
        for index, worker in enumerate(workers):
            run_command(
                f"ip -n {scheduler} link add name port{index} "
                f"type veth peer name eth0 netns {worker}"
            )
            run_command(f"ip -n {scheduler} link set dev port{index} master eth0 up")
        for namespace, host in zip(self.namespaces, [SCHEDULER_HOST, *WORKER_HOSTS], strict=True):
            run_command(f"ip -n {namespace} address add {host}/24 dev eth0")
            run_command(f"ip -n {namespace} link set dev eth0 up")

    def start_processes(self):
        self._start_process(self.namespaces[0], "scheduler", "--host", SCHEDULER_HOST)
        for namespace, host in zip(self.namespaces[1:], WORKER_HOSTS, strict=True):
            options = f"--host {host} --nthreads 1 --memory-limit 2GB --no-nanny".split()
            self._start_process(namespace, "worker", SCHEDULER_ADDRESS, *options)

    def limit_rate(self, worker_index, rate):
        namespace = self.namespaces[1 + worker_index]
        run_command(
            f"tc -n {namespace} qdisc replace dev eth0 root tbf rate {rate} burst 64kb limit 1mb"
        )

    def get_sent_bytes(self):
        """Return the bytes that each worker has sent."""
        links = [
            json.loads(run_command(f"ip -n {namespace} -json -stats link show dev eth0"))
            for namespace in self.namespaces[1:]
        ]
        return np.array([link["stats64"]["tx"]["bytes"] for (link,) in links])

    def run_driver(self, max_shard_bytes, **keywords):
        keywords = json.dumps(keywords | {"scratch": self.scratch_directory}, default=str)
        command = ["ip", "netns", "exec", self.namespaces[0], sys.executable, "-c", DRIVER_SCRIPT]
        command += [SCHEDULER_ADDRESS, str(max_shard_bytes), keywords]
        return json.loads(subprocess.check_output(command, cwd=REPOSITORY_ROOT, timeout=150))

    def _start_process(self, namespace, role, *arguments):
        script = 'mount -t tmpfs private "$0" && exec "$@"'
        command = ["ip", "netns", "exec", namespace, "unshare", "--mount", "sh", "-c", script]
        command += [self.scratch_directory, sys.executable, "-m", "dask", role, "--no-dashboard"]
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.scratch_directory)}
        process = subprocess.Popen([*command, *arguments], cwd=REPOSITORY_ROOT, env=environment)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if (
        sys.platform != "linux"
        or os.geteuid()
        or not all(map(shutil.which, ["ip", "tc", "unshare"]))
    ):
        skip_or_fail = pytest.fail if os.environ.get("CI") else pytest.skip
        skip_or_fail("Network namespaces need Linux, root and iproute2.")
    with ExitStack() as cleanup:
        cluster = NamespaceCluster(tmp_path_factory.mktemp("scratch"), cleanup)
        cluster.start_processes()
        yield cluster


def test_join_over_a_rate_limited_link_is_exact(cluster, tmp_path):
    (truth, pred), ids = generate_noisy_labels(100_000, 20_000), np.arange(100_000)
    cluster.limit_rate(0, "20mbit")
    initial_bytes = cluster.get_sent_bytes()
    pairs, route, spilled_bytes = cluster.run_driver(
        200_000,
        data=write_parts(tmp_path / "truth", 4, id=ids, t=truth),
        pred_data=write_parts(tmp_path / "pred", 4, id=ids[::-1], p=pred[::-1]),
        on="id",
    )
    assert (tuple(pairs), route) == (
        compute_expected_summary(count_cells(truth, pred)).pairs,
        "sharded",
    )
    assert all(cluster.get_sent_bytes() - initial_bytes > spilled_bytes / 20)
    assert list(cluster.scratch_directory.iterdir()) == []


def test_slow_result_transfer_is_not_restarted(cluster, tmp_path):
    # Random labels do not compress, and the 3.2 MB of records take over 2.5 s at this rate.
    truth, pred = np.random.default_rng(0).integers(0, 2**62, (2, 200_000))
    for worker_index in range(2):
        cluster.limit_rate(worker_index, "10mbit")
    initial_bytes = cluster.get_sent_bytes()
    pairs, route, _ = cluster.run_driver(10**8, data=write_parts(tmp_path, 2, t=truth, p=pred))
    assert (pairs, route) == ([0, 0, 0, 200_000 * 199_999 // 2], "tree")
    # One task's records move to the merge, and then the result moves once.
    assert 3_000_000 < sum(cluster.get_sent_bytes() - initial_bytes) < 2 * 3_200_000
