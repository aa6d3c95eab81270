"""Worker processes are killed while a job runs."""

import os
import signal

import dask.config
import pytest

import dask_pairs as dp
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import (
    STAGE_NAMES,
    count_cells,
    create_loopback_client,
    create_small_config,
    write_join_job,
)
from tests.helpers.oracle import assert_matches


@pytest.fixture(scope="module")
def fault_tolerant_client():
    settings = {
        "distributed.scheduler.allowed-failures": 10,
        # Otherwise the cluster removes a nanny that is restarting when an earlier kill times out.
        "distributed.deploy.lost-worker-timeout": "1h",
        # A forked worker restarts without importing the libraries again.
        "distributed.worker.multiprocessing-method": "forkserver",
    }
    with dask.config.set(settings), create_loopback_client(silence_logs=50) as client:
        yield client


def create_kill_callback(client, target_stage):
    """Return a progress callback that kills a worker in `target_stage`, and the killed pids."""
    client.wait_for_workers(2, timeout=60)
    killed_pids = []

    def kill_worker(stage, fraction):
        if stage == target_stage and fraction > 0 and not killed_pids:
            keys_by_worker = client.has_what()
            address = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
            killed_pids.append(client.run(os.getpid, workers=[address])[address])
            os.kill(killed_pids[0], signal.SIGKILL)

    return kill_worker, killed_pids


@pytest.mark.parametrize("stage", STAGE_NAMES)
@pytest.mark.parametrize("has_shared_scratch", [True, False])
def test_killed_worker_does_not_change_the_result(
    fault_tolerant_client, tmp_path, stage, has_shared_scratch
):
    keywords, cells = write_join_job(tmp_path)
    kill_worker, killed_pids = create_kill_callback(fault_tolerant_client, stage)
    result = dp.evaluate(
        **keywords,
        scheduler=fault_tolerant_client,
        scratch=tmp_path / "scratch" if has_shared_scratch else None,
        save_table=tmp_path / "table",
        progress=kill_worker,
        engine_config=create_small_config(
            8000, max_task_bytes=20_000, read_peer_files=has_shared_scratch, poll_seconds=0.2
        ),
    )
    assert killed_pids
    assert_matches(result, cells, explain=2)
    assert dp.contingency("truth", "pred", data=tmp_path / "table", count="count") == cells
    assert list(tmp_path.glob("scratch/*")) == []


def test_killed_worker_does_not_change_merged_keyed_tables(fault_tolerant_client, tmp_path):
    truth, pred = generate_noisy_labels(100_000, 10)
    kill_worker, killed_pids = create_kill_callback(fault_tolerant_client, "Counting")
    result = dp.evaluate(
        "t",
        "p",
        data=write_parts(tmp_path, 20, t=truth, p=pred),
        scheduler=fault_tolerant_client,
        progress=kill_worker,
        engine_config=create_small_config(max_task_bytes=80_000),
    )
    assert killed_pids
    assert_matches(result, count_cells(truth, pred))


def test_loss_of_every_worker_raises_cluster_error():
    truth, pred = generate_noisy_labels(30_000, 6000)
    config = create_small_config(60_000, poll_seconds=0.2)
    with create_loopback_client(n_workers=1, silence_logs=50) as client:

        def remove_workers(stage, fraction):
            if stage == "Counting" and client.cluster.workers:
                client.cluster.scale(0)
                client.cluster.sync(client.cluster._correct_state)

        with pytest.raises(dp.ClusterError, match="no workers for 1 s"):
            dp.evaluate(
                truth,
                pred,
                scheduler=client,
                timeout=1,
                progress=remove_workers,
                engine_config=config,
            )
