"""The registry of cases, grouped into suites."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.datasets import (
    DATASETS,
    SHAPE_DATASETS,
    SINGLE_FILE_DATASETS,
    SKEW_DATASETS,
    Dataset,
)
from benchmarks.label_models import CANDIDATE_COLUMNS, NOISE_LABEL, SLICE_COLUMN
from benchmarks.random_shapes import create_random_dataset

RANDOM_SUITE = "random"
_QUERY_ENGINES = ("duckdb", "polars")
_DEFAULT_TOOLS = ("dask-pairs", *_QUERY_ENGINES)
_WORKER_TOOLS = ("dask-pairs-workers-shared", "dask-pairs-workers-isolated")
_ARRAY_PEERS = ("duckdb-arrays", "polars-arrays")
_READ_TOOL = "pyarrow-read"
_SCORES_ONLY_TOOL = "dask-pairs-scores-only"


@dataclass(frozen=True)
class Case:
    dataset: Dataset
    tools: tuple[str, ...] = _DEFAULT_TOOLS
    """The first tool is the one that the summary, the chart and `--baseline` use."""
    optional_tools: tuple[str, ...] = ()
    """Tools that run only if `--tools` selects them."""
    options: Mapping[str, Any] = field(default_factory=dict)
    pred_columns: tuple[str, ...] = ("pred",)
    fixed_row_count: int | None = None
    """Overrides the dataset's row count. `--rows` can only lower it."""
    reference_tool: str | None = None
    """The tool that speedups are relative to. None means the fastest peer."""
    thread_count: int | None = None
    """None means one thread per core."""

    def get_row_count(self, requested_rows: int | None = None, scale: float = 1) -> int:
        """Return the row count under `--rows` and `--row-scale`."""
        row_count = requested_rows or self.fixed_row_count or self.dataset.workload.row_count
        return max(1, round(min(row_count, self.fixed_row_count or row_count) * scale))


def _create_limited_case(dataset_name: str, limit: str, *tools: str, **options: Any) -> Case:
    """Return a case with a memory limit. Polars is excluded because it has no such setting."""
    optional_tools = () if "duckdb" in tools else ("duckdb",)
    options["memory_limit"] = limit
    return Case(DATASETS[dataset_name], ("dask-pairs", *tools), optional_tools, options)


def _create_worker_case(dataset_name: str, *tools: str) -> Case:
    """Return a case of two threads against two workers, each with 2 GB in total."""
    case = _create_limited_case(dataset_name, "2GB", *_WORKER_TOOLS, *tools)
    return replace(case, reference_tool="dask-pairs", thread_count=2)


def _create_explain_case(**options: Any) -> Case:
    tools, options["explain"] = ("dask-pairs", _SCORES_ONLY_TOOL), 20
    return Case(DATASETS["many"], tools, ("duckdb",), options, reference_tool=_SCORES_ONLY_TOOL)


def _create_pairwise_case(dataset_name: str, row_count: int, **options: Any) -> Case:
    tools = "dask-pairs-pairwise", "dask-pairs-pairwise-separate"
    return Case(
        DATASETS[dataset_name],
        tools,
        options=options,
        pred_columns=CANDIDATE_COLUMNS,
        fixed_row_count=row_count,
        reference_tool=tools[1],
    )


def _create_process_case(row_count: int) -> Case:
    return Case(
        DATASETS["few-700"], ("dask-pairs-cli", "duckdb-process"), fixed_row_count=row_count
    )


def _create_interface_case(tools: tuple[str, ...], sklearn_tool: str, row_count: int) -> Case:
    """Return a case on `few` in which `sklearn_tool` is optional above 10M rows."""
    if row_count > 10**7:
        return Case(DATASETS["few"], tools, (sklearn_tool,), fixed_row_count=row_count)
    return Case(DATASETS["few"], (*tools, sklearn_tool), fixed_row_count=row_count)


def _create_default_cases(*datasets: Dataset, **fields: Any) -> dict[str, Case]:
    return {
        dataset.name: Case(dataset, optional_tools=(_READ_TOOL,), **fields) for dataset in datasets
    }


_WORKLOAD_TOOLS = (*_DEFAULT_TOOLS, _READ_TOOL)
_SLOW_PEERS = ("dask.dataframe", "scikit-learn")
_PARQUET_TOOLS = (
    "dask-pairs",
    "dask-pairs-cli",
    "dask-pairs-dask-dataframe",
    _WORKER_TOOLS[0],
    *_QUERY_ENGINES,
)
_ARRAY_TOOLS = (
    "dask-pairs-arrays",
    "dask-pairs-metrics",
    "dask-pairs-clustering-metric",
    "dask-pairs-dask-array",
    *_ARRAY_PEERS,
)
_INTERFACE_ROW_COUNTS = {"100": 100, "1k": 10**3, "1m": 10**6, "10m": 10**7, "100m": 10**8}

SUITES: dict[str, dict[str, Case]] = {
    "workloads": {
        "few": Case(DATASETS["few"], _WORKLOAD_TOOLS, _SLOW_PEERS),
        "words": Case(DATASETS["words"], _WORKLOAD_TOOLS, ("dask.dataframe",)),
        "wide": Case(DATASETS["wide"], _WORKLOAD_TOOLS, _SLOW_PEERS),
        "many": Case(DATASETS["many"], _WORKLOAD_TOOLS, _SLOW_PEERS),
        "names": Case(DATASETS["names"], _WORKLOAD_TOOLS, ("dask.dataframe",)),
        "join": Case(DATASETS["join"], _WORKLOAD_TOOLS),
        "volume": Case(
            DATASETS["volume"],
            ("dask-pairs-arrays", "dask-pairs", *_ARRAY_PEERS),
            ("scikit-image", "scikit-image-renumbered"),
        ),
    },
    "single-files": _create_default_cases(*SINGLE_FILE_DATASETS),
    "processes": {
        "process-10k": _create_process_case(10_000),
        "process-20m": _create_process_case(20_000_000),
    },
    "workers": {
        "many-workers": _create_worker_case("many"),
        "join-workers": _create_worker_case("join"),
        "closed-form": _create_worker_case("closed-form", "formula"),
    },
    "limits": {
        "many-1gb": _create_limited_case("many", "1GB", "duckdb"),
        "names-1gb": _create_limited_case("names", "1GB"),
        "join-1gb": _create_limited_case("join", "1GB"),
    },
    "skews": {dataset.name: _create_limited_case(dataset.name, "1GB") for dataset in SKEW_DATASETS},
    "billions": {
        "few-2b": Case(
            DATASETS["few"],
            ("dask-pairs",),
            (*_QUERY_ENGINES, _READ_TOOL),
            fixed_row_count=2 * 10**9,
        ),
        "closed-form-1b": replace(
            _create_worker_case("closed-form", "formula"), fixed_row_count=10**9
        ),
    },
    "shapes": _create_default_cases(*SHAPE_DATASETS)
    | _create_default_cases(
        DATASETS["nulls-and-noise"], options={"nulls": "singleton", "pred_noise": NOISE_LABEL}
    ),
    "features": {
        "explain": _create_explain_case(),
        "explain-1gb": _create_explain_case(memory_limit="1GB"),
        "intervals-1gb": Case(
            DATASETS["many"],
            ("dask-pairs", _SCORES_ONLY_TOOL),
            (),
            {"confidence": 0.95, "memory_limit": "1GB"},
            reference_tool=_SCORES_ONLY_TOOL,
        ),
        "candidates": Case(
            DATASETS["candidates"],
            ("dask-pairs", "dask-pairs-separate"),
            _QUERY_ENGINES,
            pred_columns=CANDIDATE_COLUMNS,
            reference_tool="dask-pairs-separate",
        ),
        "pairwise-few": _create_pairwise_case("candidates", 10**8),
        "pairwise-many-1gb": _create_pairwise_case(
            "many-candidates", 5 * 10**7, memory_limit="1GB"
        ),
        "join-composite": Case(DATASETS["join-composite"], options={"on": ["source", "id"]}),
        "slices": Case(
            DATASETS["slices"], (*_DEFAULT_TOOLS, _SCORES_ONLY_TOOL), options={"by": SLICE_COLUMN}
        ),
        "slices-1000": Case(DATASETS["slices-1000"], options={"by": SLICE_COLUMN}),
        "tsv": Case(DATASETS["tsv"]),
        **_create_default_cases(DATASETS["small-files"]),
        "ami": Case(
            DATASETS["few-300"], ("dask-pairs-ami", "scikit-learn-ami"), fixed_row_count=10**6
        ),
        "ami-residues": Case(
            DATASETS["residues"], ("dask-pairs-ami",), ("scikit-learn-ami",), fixed_row_count=10**6
        ),
        "ami-billion": Case(DATASETS["many-sizes"], ("dask-pairs-ami",), fixed_row_count=20_000),
    },
    "interfaces": {
        **{
            f"parquet-{suffix}": _create_interface_case(_PARQUET_TOOLS, "scikit-learn", row_count)
            for suffix, row_count in _INTERFACE_ROW_COUNTS.items()
            if suffix != "10m"
        },
        **{
            f"arrays-{suffix}": _create_interface_case(
                _ARRAY_TOOLS, "scikit-learn-arrays", row_count
            )
            for suffix, row_count in _INTERFACE_ROW_COUNTS.items()
        },
        "start-up": Case(
            DATASETS["few"],
            ("dask-pairs-cli-compiling", "dask-pairs-help", "dask-pairs-import"),
            fixed_row_count=10**6,
        ),
    },
}
CASES = {name: case for suite in SUITES.values() for name, case in suite.items()}


def resolve_cases(selector: str) -> dict[str, Case]:
    """Return the cases that `selector` names, or none if it is unknown.

    It is a case, a suite, "all", "random-SEED", or "random-FIRST..LAST" for a range of seeds.
    """
    if match := re.fullmatch(rf"{RANDOM_SUITE}-(\d+)(?:\.\.(\d+))?", selector):
        seeds = range(int(match[1]), int(match[2] or match[1]) + 1)
        return _create_default_cases(*map(create_random_dataset, seeds))
    if selector in CASES:
        return {selector: CASES[selector]}
    return CASES if selector == "all" else SUITES.get(selector, {})


def get_suite_name(case_name: str) -> str:
    return next((name for name, suite in SUITES.items() if case_name in suite), RANDOM_SUITE)
