"""Runs each example in a new process. tests/deploy/test_slurm.py runs slurm.sh."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
EXPECTED_OUTPUT = {
    "arrays_and_tables.py": [
        "Pairs(yy=2, yn=1, ny=2, nn=10)",
        "Hubert Gamma: 0.4523",
        "Merged batches match one pass: True",
    ],
    "compare_candidates.py": [
        "Best by hubert_gamma: noisy",
        "Best by pair_precision: fine",
        "Best by pair_recall: coarse",
    ],
    "join_and_explain.py": [
        "{'pair_precision': 0.5, 'pair_recall': 0.5}",
        "Entity ann loses 2 pairs",
        "Cluster 20 adds 2 pairs: {'bob': 2, 'ann': 1}",
    ],
    "local_cluster.py": ["1,000,000", "Workers agree with threads: True"],
    "parquet_dataset.py": ["1,000,000", "AMI, from the saved file: 0."],
    "sweep_thresholds.py": ["Best threshold: 0.", "The curve agrees with evaluate: True"],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES_DIRECTORY.glob("*.py")))
def test_example_runs_in_an_empty_directory(name, tmp_path):
    process = subprocess.run(
        [sys.executable, EXAMPLES_DIRECTORY / name],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (process.returncode, process.stderr) == (0, "")
    for expected_text in EXPECTED_OUTPUT[name]:
        assert expected_text in process.stdout
