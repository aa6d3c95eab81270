"""Memory, scratch space and cleanup."""

import gc
import json
import os
import re
import resource
import shutil
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.engine.config import EngineConfig
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.engine.shuffle.base import MemoryBlock
from dask_pairs.storage.scratch import create_scratch_directory
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.engine import create_small_config, run_python

MB = 10**6
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@requires_linux
@pytest.mark.parametrize("distribution", ["many", "heavy", "text"])
def test_peak_process_memory_is_below_the_limit(tmp_path, distribution):
    row_count = 2_000_000 if distribution == "text" else 12_000_000
    truth, pred = generate_noisy_labels(row_count, row_count // 2)
    if distribution == "heavy":
        truth, pred = truth * (truth % 2), np.arange(row_count)
    if distribution == "text":
        truth = np.char.add("a-rather-long-prefix-that-all-labels-share-" * 2, truth.astype("U8"))
    data = write_parts(tmp_path / "data", t=truth, p=pred)
    process = run_python(
        """
        import atexit, sys
        from dask_pairs.cli import main
        atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
        main()
        """,
        *["score", data, "--truth=t", "--pred=p", "--format=json", "--memory-limit=500MB"],
    )
    result = json.loads(process.stdout)
    assert (result["route"], result["spilled_bytes"] > 0) == ("sharded", True)
    assert result["pairs"] == dp.evaluate("t", "p", data=data).pairs._asdict()
    assert 1024 * int(re.search(r"VmHWM:\s+(\d+)", process.stderr)[1]) < 500 * MB


@pytest.mark.parametrize("whole_process", [False, True])
def test_too_small_limit_is_rejected_with_a_sufficient_minimum(whole_process):
    with pytest.raises(dp.DaskPairsError, match="too small") as error:
        dp.evaluate([1], [1], memory_limit="10MB", whole_process=whole_process)
    minimum = re.search(r"minimum is (\d+ MB)", str(error.value))[1]
    assert dp.evaluate([1], [1], memory_limit=minimum, whole_process=whole_process).n == 1


def test_unparsable_limit_is_rejected():
    with pytest.raises(dp.DaskPairsError, match="such as '4GB'"):
        dp.evaluate([1], [1], memory_limit="invalid")


def test_small_limit_lowers_the_thread_count():
    assert MemoryLimit(64_000 * MB, 0, EngineConfig()).compute_budget(64).thread_count == 64
    budget = MemoryLimit(2000 * MB, 100 * MB, EngineConfig()).compute_budget(64)
    assert 1 < budget.thread_count < 16
    assert budget.shuffle_bytes >= 0


def test_scratch_is_private_and_removed(tmp_path):
    config = create_small_config(4000)
    modes = set()

    def record_permissions(stage, fraction):
        modes.update(directory.stat().st_mode & 0o777 for directory in tmp_path.iterdir())

    result = dp.evaluate(
        *generate_noisy_labels(3000, 600),
        scratch=tmp_path,
        progress=record_permissions,
        engine_config=config,
    )
    assert (result.run.spilled_bytes > 0, modes, list(tmp_path.iterdir())) == (True, {0o700}, [])


def test_late_error_leaves_no_scratch_and_no_table(tmp_path):
    config = create_small_config(4000)

    def raise_while_saving(stage, fraction):
        if stage == "Saving" and list(tmp_path.glob("table/_temporary/*")):
            raise KeyError

    with pytest.raises(KeyError):
        dp.evaluate(
            *generate_noisy_labels(3000, 600),
            scratch=tmp_path,
            save_table=tmp_path / "table",
            progress=raise_while_saving,
            engine_config=config,
        )
    assert list(tmp_path.iterdir()) == []


def count_memory_blocks():
    return sum(type(value) is MemoryBlock for value in gc.get_objects())


@pytest.mark.parametrize("job", ["table", "join", "weight", "export", "edges"])
def test_finished_job_frees_its_blocks_without_garbage_collection(tmp_path, job):
    ids = np.arange(20_000) << 40
    data = write_parts(tmp_path / "data", 4, id=ids, t=ids, p=ids[::-1], w=np.full(len(ids), 0.5))
    join_keywords = {"pred_data": data, "on": "id"}
    keywords = {
        "table": {},
        "join": join_keywords,
        "weight": join_keywords | {"weight": "w"},
        "export": join_keywords | {"save_errors": tmp_path / "errors"},
        "edges": join_keywords | {"pred": dp.Edges("t", "p")},
    }[job]
    config = create_small_config(100_000, shuffle_memory_bytes=10**8)
    gc.collect()
    initial_block_count = count_memory_blocks()  # Other test modules define some.
    gc.disable()
    try:
        dp.evaluate("t", **{"pred": "p"} | keywords, data=data, threads=2, engine_config=config)
        block_count = count_memory_blocks()
    finally:
        gc.enable()
    assert block_count <= initial_block_count


SPILLING_SCRIPT = """
    import glob, os, signal, sys, numpy as np, dask_pairs as dp
    # A test run under nohup or in the background inherits these signals as ignored.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    def interrupt(stage, fraction):
        if stage == sys.argv[2] and glob.glob(sys.argv[1] + "/*/*-*") and sys.argv[3:]:
            os.kill(os.getpid(), int(sys.argv.pop()))
    ids = np.arange(3_000_000)
    dp.evaluate(ids, ids, memory_limit="320MB", scratch=sys.argv[1], progress=interrupt)
"""


@pytest.mark.parametrize("stage", ["Counting", "Truth clusters"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_leave_no_scratch(tmp_path, signal_number, stage):
    process = run_python(SPILLING_SCRIPT, tmp_path, stage, int(signal_number))
    assert process.returncode in (-signal_number, 128 + signal_number)
    assert list(tmp_path.iterdir()) == []


def test_next_run_removes_only_the_scratch_of_a_killed_process(tmp_path):
    process = run_python(SPILLING_SCRIPT, tmp_path, "Counting", int(signal.SIGKILL))
    assert process.returncode == -signal.SIGKILL
    (stale_directory,) = tmp_path.iterdir()
    shutil.copytree(stale_directory, tmp_path / "dask-pairs-other-host")
    (tmp_path / "dask-pairs-other-host" / "owner").write_text("other-host")
    shutil.copytree(stale_directory, tmp_path / "copy")
    (tmp_path / "dask-pairs-link").symlink_to(tmp_path / "copy")
    (tmp_path / "dask-pairs-notes").mkdir()
    expected = {path for path in tmp_path.rglob("*") if not path.is_relative_to(stale_directory)}
    with create_scratch_directory(tmp_path) as live_directory:
        dp.evaluate([1], [1], scratch=tmp_path)
        assert os.path.isdir(live_directory)
    assert set(tmp_path.rglob("*")) == expected


def test_insufficient_scratch_space_raises_before_the_stage_ends(tmp_path, monkeypatch):
    def get_disk_usage(path):
        used_bytes = sum(file.stat().st_size for file in tmp_path.glob("*/*"))
        return SimpleNamespace(free=300_000 - used_bytes)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    ids, fractions = np.arange(100_000), []
    with pytest.raises(dp.LimitError, match=r"expected to need \d+ MB of scratch space"):
        dp.evaluate(
            ids,
            ids,
            scratch=tmp_path,
            scheduler="sync",
            progress=lambda stage, fraction: fractions.append(fraction),
            engine_config=create_small_config(20_000, max_task_bytes=100_000),
        )
    assert max(fractions) < 0.25
    assert list(tmp_path.iterdir()) == []


def test_full_scratch_disk_on_workers_raises_limit_error(client, tmp_path):
    ids, limits = np.arange(20_000), resource.getrlimit(resource.RLIMIT_FSIZE)
    keywords = {
        "scheduler": client,
        "scratch": tmp_path,
        "engine_config": create_small_config(20_000),
    }
    assert dp.evaluate(ids, ids, **keywords).run.spilled_bytes > 300_000
    client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(dp.LimitError, match=f"scratch space under {tmp_path} is full"):
            dp.evaluate(ids, ids, **keywords)
    finally:
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


def test_full_scratch_disk_raises_limit_error(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    process = run_python(SPILLING_SCRIPT, tmp_path, "", preexec_fn=limit_file_size)
    assert f"LimitError: The scratch space under {tmp_path} is full" in process.stderr
    assert list(tmp_path.iterdir()) == []


@requires_linux
def test_default_scratch_is_never_in_ram():
    import dask.config

    with (
        dask.config.set(temporary_directory="/dev/shm"),
        create_scratch_directory(None) as directory,
    ):
        assert not directory.startswith("/dev/shm")


@pytest.mark.parametrize("max_shard_bytes", [5000, 10**8])
@pytest.mark.parametrize("scheduler", ["threads", "workers"])
def test_saved_tables_rescore_and_merge(request, tmp_path, max_shard_bytes, scheduler):
    truth, pred = generate_noisy_labels(2000, 400)
    truth, pred = truth.astype(str), ~pred.astype(np.uint64)
    scheduler = request.getfixturevalue("client") if scheduler == "workers" else scheduler
    config = create_small_config(max_shard_bytes)
    directories = tmp_path / "a", tmp_path / "b"
    for directory, rows in zip(directories, (slice(1200), slice(1200, None)), strict=True):
        result = dp.evaluate(
            truth[rows], pred[rows], save_table=directory, scheduler=scheduler, engine_config=config
        )
        assert result.run.route == ("sharded" if max_shard_bytes == 5000 else "tree")
    saved_table = pq.read_table(directories[1])
    assert saved_table.column_names == ["truth", "pred", "count"]
    cells = [((row["truth"], row["pred"]), row["count"]) for row in saved_table.to_pylist()]
    assert sorted(cells) == sorted(dp.contingency(truth[1200:], pred[1200:]).items())
    merged_result = dp.evaluate("truth", "pred", data=list(directories), count="count")
    assert merged_result.summary == dp.evaluate(truth, pred).summary
    with pytest.raises(dp.DaskPairsError, match="not empty"):
        dp.evaluate(truth, pred, save_table=directories[0])
    assert pq.read_table(directories[1]) == saved_table
