"""The input and the answer of a tool. Every timed process imports this, so imports are lazy."""

import math
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

# Pair counts and scores by name. Each tool returns the subset that it computes.
type Answer = dict[str, int | float]
# A tool is a generator that sets up, yields the function to time, and then cleans up.
type ToolContext = Iterator[Callable[[], Answer]]

SIDES = ("truth", "pred")


@dataclass(frozen=True)
class JobSpec:
    """One case's dataset and options, as passed to a tool."""

    data_directory: str
    layout: str
    row_count: int
    score_arguments: Sequence[str]
    """The dataset as arguments of `dask-pairs score`."""
    pred_columns: Sequence[str]
    options: Mapping[str, Any]
    """Keyword arguments of `evaluate`. The peers implement the same semantics."""
    thread_count: int
    scratch_directory: str
    checkout_directory: str
    """The directory from which `dask_pairs` is imported."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Filled in by the tool, and saved with the measurement."""

    def get_path(self, name: str) -> str:
        return str(Path(self.data_directory, name))

    def list_files(self, subdirectory: str = "") -> list[str]:
        return sorted(map(str, Path(self.data_directory, subdirectory).rglob("part-*")))

    def load_arrays(self) -> dict[str, Any]:
        """Read every column into a NumPy array."""
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        if self.layout == "volume":
            return {side: np.load(self.get_path(f"{side}.npy")).ravel() for side in SIDES}
        table = pa.concat_tables(pq.ParquetFile(path).read() for path in self.list_files())
        return {
            name: np.concatenate([np.from_dlpack(chunk) for chunk in table[name].chunks])
            for name in table.column_names
        }

    def score_candidates(self, score_column: Callable[[str], Answer]) -> Answer:
        """Merge the answers of `score_column` for `pred_columns`; the first has no key prefix."""
        first_column, *other_columns = self.pred_columns
        answer = score_column(first_column)
        for column in other_columns:
            answer |= prefix_keys(column, score_column(column))
        return answer

    def run_python(self, *arguments: str, **environment: str) -> str:
        """Return the stdout of a new Python process. Raises RuntimeError if it fails."""
        process = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.checkout_directory,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise RuntimeError(process.stderr)
        return process.stdout


def prefix_keys(prefix: object, answer: Answer) -> Answer:
    """Prefix the keys of `answer` with the name of its candidate or slice."""
    return {f"{prefix}.{key}": value for key, value in answer.items()}


def compute_answer(item_count: int, cell_sum: int, truth_sum: int, pred_sum: int) -> Answer:
    """Return pair counts and ARI from the sums of size * (size - 1) over cells and clusters."""
    total_pairs = math.comb(int(item_count), 2)
    yy, truth_pairs, pred_pairs = (int(value) // 2 for value in (cell_sum, truth_sum, pred_sum))
    expected_yy = Fraction(truth_pairs * pred_pairs, total_pairs or 1)
    denominator = Fraction(truth_pairs + pred_pairs, 2) - expected_yy
    return {
        "yy": yy,
        "yn": truth_pairs - yy,
        "ny": pred_pairs - yy,
        "nn": total_pairs - truth_pairs - pred_pairs + yy,
        "adjusted_rand": float((yy - expected_yy) / denominator) if denominator else 1.0,
    }


def find_mismatched_keys(left: Answer, right: Answer) -> list[str]:
    """Return the common keys whose values differ: counts exactly, scores beyond rounding."""

    def is_equal(a: float, b: float) -> bool:
        if isinstance(a, int) and isinstance(b, int):
            return a == b
        return math.isclose(a, b, rel_tol=1e-8, abs_tol=1e-10)

    return [key for key in left if key in right and not is_equal(left[key], right[key])]
