"""The registry of tools."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from benchmarks import closed_form, dask_pairs_tools, peer_tools
from benchmarks.job_spec import JobSpec, ToolContext

# The name of a case's first tool when it is imported from the `--baseline` checkout.
BASELINE = "baseline"


@dataclass(frozen=True)
class Tool:
    prepare: Callable[[JobSpec], ToolContext]
    description: str
    role: Literal["dask-pairs", "peer", "control"] = "dask-pairs"
    """Speedups are relative to the fastest peer. A control is a lower bound or an oracle."""
    is_subprocess: bool = False
    """Whether each run starts a new process, and therefore has no warm time."""


_create_peer = partial(Tool, role="peer")
_create_command = partial(Tool, is_subprocess=True)

TOOLS = {
    "dask-pairs": Tool(dask_pairs_tools.prepare_files, "evaluate or compare on the files"),
    "dask-pairs-scores-only": Tool(dask_pairs_tools.prepare_scores_only, "without explain or by"),
    "dask-pairs-separate": Tool(dask_pairs_tools.prepare_separate_calls, "a call per candidate"),
    "dask-pairs-pairwise": Tool(dask_pairs_tools.prepare_pairwise, "pairwise on the files"),
    "dask-pairs-pairwise-separate": Tool(
        dask_pairs_tools.prepare_separate_pairs, "a call per pair of columns"
    ),
    "dask-pairs-workers-shared": Tool(
        partial(dask_pairs_tools.prepare_workers, shares_scratch=True),
        "two worker processes with a shared scratch directory",
    ),
    "dask-pairs-workers-isolated": Tool(
        partial(dask_pairs_tools.prepare_workers, shares_scratch=False),
        "two worker processes that share no files",
    ),
    "dask-pairs-dask-dataframe": Tool(dask_pairs_tools.prepare_dask_dataframe, "a Dask dataframe"),
    "dask-pairs-arrays": Tool(dask_pairs_tools.prepare_arrays, "evaluate on NumPy arrays"),
    "dask-pairs-dask-array": Tool(dask_pairs_tools.prepare_dask_array, "evaluate on Dask arrays"),
    "dask-pairs-metrics": Tool(dask_pairs_tools.prepare_metrics, "metrics.adjusted_rand_score"),
    "dask-pairs-clustering-metric": Tool(
        dask_pairs_tools.prepare_clustering_metric, "three scores"
    ),
    "dask-pairs-ami": Tool(dask_pairs_tools.prepare_ami, "adjusted mutual information"),
    "dask-pairs-cli": _create_command(dask_pairs_tools.prepare_cli, "dask-pairs score"),
    "dask-pairs-cli-compiling": _create_command(
        dask_pairs_tools.prepare_cli_with_empty_cache, "dask-pairs score with no cached kernels"
    ),
    "dask-pairs-help": _create_command(dask_pairs_tools.prepare_cli_help, "dask-pairs --help"),
    "dask-pairs-import": _create_command(dask_pairs_tools.prepare_import, "import dask_pairs"),
    "duckdb": _create_peer(peer_tools.prepare_duckdb_files, "grouping sets over the files"),
    "duckdb-arrays": _create_peer(peer_tools.prepare_duckdb_arrays, "the same over NumPy arrays"),
    "duckdb-process": _create_peer(
        peer_tools.prepare_duckdb_process, "the file query in a new process", is_subprocess=True
    ),
    "polars": _create_peer(peer_tools.prepare_polars_files, "a streaming group-by over the files"),
    "polars-arrays": _create_peer(peer_tools.prepare_polars_arrays, "the same over NumPy arrays"),
    "dask.dataframe": _create_peer(peer_tools.prepare_dask_groupby, "groupby().size() on threads"),
    "scikit-learn": _create_peer(peer_tools.prepare_sklearn_files, "pair_confusion_matrix"),
    "scikit-learn-arrays": _create_peer(peer_tools.prepare_sklearn_arrays, "adjusted_rand_score"),
    "scikit-learn-ami": _create_peer(peer_tools.prepare_sklearn_ami, "adjusted_mutual_info_score"),
    "scikit-image": _create_peer(
        partial(peer_tools.prepare_skimage, times_renumbering=True),
        "renumbering, then adapted_rand_error",
    ),
    "scikit-image-renumbered": _create_peer(
        partial(peer_tools.prepare_skimage, times_renumbering=False), "adapted_rand_error only"
    ),
    "pyarrow-read": Tool(peer_tools.prepare_pyarrow_read, "decoding only", role="control"),
    "formula": Tool(closed_form.prepare_formula, "the exact expected counts", role="control"),
}


def get_role(tool_name: str) -> str:
    return BASELINE if tool_name == BASELINE else TOOLS[tool_name].role
