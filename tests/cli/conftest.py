import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from dask_pairs.cli import main

COLUMNS = {
    "id": [1, 2, 3, 4, 5, 6],
    "truth": [0, 0, 1, 1, 2, 2],
    "pred": [0, 0, 1, 1, 1, 2],
    "noisy": [0, 0, 1, 1, -1, -1],
    "one": [7] * 6,
}


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs the CLI next to labels.parquet and asserts its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    pq.write_table(pa.table(COLUMNS), "labels.parquet")

    def run_cli(command, *extra_arguments, exit_status=0):
        invocation = CliRunner().invoke(
            main, [*command.split(), *extra_arguments], catch_exceptions=False
        )
        assert invocation.exit_code == exit_status, invocation.output
        return invocation

    return run_cli
