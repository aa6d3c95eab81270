"""Explanations of many slices stay within the memory limit, or are rejected."""

import json
import re
import sys

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.engine.config import MB, EngineConfig
from tests.helpers.datasets import write_parts
from tests.helpers.engine import run_python


def test_oversized_explanation_is_rejected_with_a_sufficient_limit(tmp_path):
    ids = np.arange(12_000)
    config = EngineConfig(reserved_bytes=0, batch_bytes_per_thread=0, min_shard_limit=100_000)
    keywords = {"by": ids // 600, "explain": 100, "engine_config": config}
    with pytest.raises(dp.LimitError, match="explain lists") as error:
        dp.evaluate(ids // 6, ids // 4, memory_limit="2MB", save_table=tmp_path, **keywords)
    assert list(tmp_path.iterdir()) == []
    min_limit = re.search(r"(\d+ MB) or more", str(error.value))[1]
    result = dp.evaluate(ids // 6, ids // 4, memory_limit=min_limit, **keywords)
    assert [len(part.splits) for part in result.slices.values()] == [100] * 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_explanation_of_1000_slices_stays_under_the_limit(tmp_path):
    random = np.random.default_rng(0)
    truth, pred = random.zipf(1.2, (2, 1_000_000)) % 10**6
    data = write_parts(tmp_path, t=truth, p=pred, by=random.integers(0, 1000, len(truth)))
    process = run_python(
        """
        import atexit, sys
        from dask_pairs.cli import main
        atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
        main()
        """,
        *["score", data, "--truth=t", "--pred=p", "--by=by", "--explain=20", "--format=json"],
        "--memory-limit=500MB",
    )
    assert [len(part["splits"]) for part in json.loads(process.stdout)["slices"]] == [20] * 1000
    assert 1024 * int(re.search(r"VmHWM:\s+(\d+)", process.stderr)[1]) < 500 * MB
