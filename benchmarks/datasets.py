"""The benchmark's datasets, and the cache directory in which they are generated."""

import hashlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from benchmarks import label_models
from dask_pairs.workloads import WORKLOADS, Workload, generate
from dask_pairs.workloads.models import LabelModel

type Writer = Literal["pyarrow", "polars", "duckdb"]

_DEFAULT_ROW_COUNT = 100_000_000
# pyarrow splits any larger row group.
_MAX_ROWS_PER_GROUP = 1 << 26
_UNENCODED_PARQUET = {"use_dictionary": False, "compression": "none", "write_statistics": False}


@dataclass(frozen=True)
class Dataset:
    name: str
    workload: Workload
    writer: Writer = "pyarrow"
    """The library that writes the files. Of `parquet_options`, the others use `compression`."""
    seed: int = 0
    has_fixed_cluster_size: bool = False
    """Whether another row count changes the cluster count in proportion."""


def ensure_dataset(dataset: Dataset, cache_directory: Path, row_count: int) -> Path:
    """Return the directory of `dataset` with `row_count` rows, and generate it if it is missing."""
    workload = replace(dataset.workload, row_count=row_count)
    if dataset.has_fixed_cluster_size and workload.cluster_count:
        cluster_count = workload.cluster_count * row_count // dataset.workload.row_count
        workload = replace(workload, cluster_count=max(1, cluster_count))
    digest = hashlib.sha256(repr((workload, dataset.writer, dataset.seed)).encode()).hexdigest()
    directory = cache_directory / f"{dataset.name}.{row_count}-rows.{digest[:8]}"
    if dataset.writer == "pyarrow":
        return generate(workload, directory, seed=dataset.seed)
    if not directory.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="_staging-", dir=cache_directory) as staging_name:
            source_directory, staged_directory = (
                Path(staging_name, "source"),
                Path(staging_name, "staged"),
            )
            unencoded_workload = replace(workload, parquet_options=_UNENCODED_PARQUET)
            generate(unencoded_workload, source_directory, seed=dataset.seed)
            staged_directory.mkdir()
            for path in source_directory.glob("part-*"):
                _rewrite_parquet(dataset, path, staged_directory / path.name)
            staged_directory.rename(directory)
    return directory


def _rewrite_parquet(dataset: Dataset, source: Path, target: Path) -> None:
    """Copy `source` to `target` with the dataset's writer and that library's default settings."""
    compression = dataset.workload.parquet_options.get("compression")
    options = {"compression": compression} if compression else {}
    if compression == "none":
        options["compression"] = "uncompressed"
    if dataset.writer == "polars":
        import polars

        polars.read_parquet(source).write_parquet(target, **options)
    else:
        import duckdb

        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            connection.read_parquet(str(source)).write_parquet(str(target), **options)


def get_model_path(model: LabelModel) -> str:
    return f"{model.__module__}:{model.__name__}"


def _derive_dataset(
    name: str, base_name: str, difference: str, model: LabelModel | None = None, **overrides: Any
) -> Dataset:
    """Return the workload `base_name` with another `model` or with `overrides` of its fields."""
    fields = {"description": f"as {base_name}, {difference}", "row_count": _DEFAULT_ROW_COUNT}
    if model is not None:
        fields["model"] = get_model_path(model)
    return Dataset(name, replace(WORKLOADS[base_name], **fields | overrides))


def _create_single_file_dataset(
    name: str,
    description: str,
    model: LabelModel,
    row_count: int,
    cluster_count: int | None = None,
    writer: Writer = "pyarrow",
    **parquet_options: str,
) -> Dataset:
    workload = Workload(
        f"{description}; written by {writer}",
        row_count,
        get_model_path(model),
        cluster_count,
        rows_per_file=row_count,
        parquet_options=parquet_options,
    )
    return Dataset(name, workload, writer, has_fixed_cluster_size=(cluster_count or 0) > 10**5)


SKEW_DATASETS = [
    _derive_dataset(
        "heavy-key",
        "many",
        "with half the rows in one cluster, predicted as singletons",
        label_models.generate_heavy_key,
    ),
    _derive_dataset("singletons", "many", "with only singletons", label_models.generate_singletons),
    _derive_dataset("many-zipf", "many", "with Zipf sizes", label_models.generate_many_zipf),
    _derive_dataset("many-sorted", "many", "with sorted ids", label_models.generate_many_sorted),
    _derive_dataset("strided", "many", "with ids k * 2^32", label_models.generate_strided_ids),
]
SHAPE_DATASETS = [
    *(
        _derive_dataset(f"few-{count}", "few", f"with {count:,} clusters", cluster_count=count)
        for count in (2, 100, 3000, 30_000)
    ),
    _derive_dataset("scattered", "few", "with 64-bit ids", label_models.generate_few_random_ids),
    _derive_dataset("int64", "few", "with int64 labels", label_models.generate_int64_labels),
    _derive_dataset("floats", "few", "with float64 labels", label_models.generate_float_labels),
    _derive_dataset("dense", "many", "with consecutive ids", label_models.generate_dense_ids),
    _derive_dataset(
        "million", "many", "with 1M ids", label_models.generate_dense_ids, cluster_count=10**6
    ),
    _derive_dataset(
        "many-uuids", "many", "with UUIDs", label_models.generate_many_uuids, row_count=30_000_000
    ),
    _derive_dataset(
        "uuids", "wide", "with 10k UUIDs", label_models.generate_banded_uuids, cluster_count=10**4
    ),
    _derive_dataset("few-sorted", "few", "sorted by the truth", label_models.generate_few_sorted),
    _derive_dataset("few-zipf", "few", "with Zipf cluster sizes", label_models.generate_few_zipf),
    _derive_dataset("zstd", "few", "compressed with zstd", parquet_options={"compression": "zstd"}),
    _derive_dataset("tiny-groups", "few", "in row groups of 5,000 rows", rows_per_group=5000),
    _derive_dataset(
        "one-group",
        "few",
        "in one row group",
        row_count=_MAX_ROWS_PER_GROUP,
        rows_per_file=_MAX_ROWS_PER_GROUP,
        rows_per_group=_MAX_ROWS_PER_GROUP,
    ),
]
SINGLE_FILE_DATASETS = [
    _create_single_file_dataset(
        "zipf-halves", "Zipf(1.3) x against x // 2", label_models.generate_zipf_halves, 24_000_000
    ),
    _create_single_file_dataset(
        "clusters-600k", "600k clusters", label_models.generate_dense_ids, 2_000_000, 600_000
    ),
    _create_single_file_dataset(
        "urls", "1.2M URLs", label_models.generate_many_urls, 5_000_000, 1_200_000, "polars"
    ),
    _create_single_file_dataset(
        "sorted-12",
        "sorted clusters of 12",
        label_models.generate_many_sorted,
        24_000_000,
        2_000_000,
    ),
    _create_single_file_dataset(
        "ids-5000", "5,000 64-bit ids", label_models.generate_few_random_ids, 24_000_000, 5000
    ),
    _create_single_file_dataset(
        "clusters-400k",
        "400k clusters, zstd",
        label_models.generate_dense_ids,
        24_000_000,
        400_000,
        "duckdb",
        compression="zstd",
    ),
    _create_single_file_dataset(
        "singletons-85",
        "85% singletons",
        label_models.generate_mostly_singletons,
        12_000_000,
        360_000,
        "polars",
    ),
]
_FEATURE_DATASETS = [
    _derive_dataset(
        "join-composite",
        "join",
        "with ids of two columns: one of 4 strings, and an integer",
        label_models.generate_composite_ids,
        row_count=50_000_000,
    ),
    _derive_dataset(
        "nulls-and-noise",
        "few",
        "with 5% null truth and 10% predicted noise",
        label_models.generate_nulls_and_noise,
    ),
    _derive_dataset("small-files", "few", "in files of 10,000 rows", rows_per_file=10_000),
    _derive_dataset("tsv", "few", "as tab-separated text", layout="tsv"),
    _derive_dataset(
        "candidates",
        "few",
        "with 8 predictions",
        label_models.generate_candidates,
        row_count=2 * 10**8,
    ),
    _derive_dataset(
        "many-candidates", "many", "with 8 predictions", label_models.generate_many_candidates
    ),
    _derive_dataset("slices", "few", "with 10 slices", label_models.generate_slices),
    _derive_dataset("slices-1000", "few", "with 1,000 slices", label_models.generate_1000_slices),
    _derive_dataset("few-300", "few", "with 300 clusters", cluster_count=300),
    _derive_dataset("few-700", "few", "with 700 clusters", cluster_count=700),
    _derive_dataset(
        "closed-form",
        "many",
        "with shuffled items labelled i // 5 and i // 7",
        label_models.generate_quotients,
        parquet_options=_UNENCODED_PARQUET,
    ),
    _create_single_file_dataset(
        "residues", "x % 8000 against x % 7000", label_models.generate_residues, 10**6
    ),
    _create_single_file_dataset(
        "many-sizes", "1B items in 10,000 sizes", label_models.generate_distinct_sizes, 20_000
    ),
]
DATASETS = {name: Dataset(name, workload) for name, workload in WORKLOADS.items()} | {
    dataset.name: dataset
    for dataset in (*SKEW_DATASETS, *SHAPE_DATASETS, *SINGLE_FILE_DATASETS, *_FEATURE_DATASETS)
}
