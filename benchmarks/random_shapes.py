"""Datasets whose size, distribution and file format are drawn from a seed."""

import math
import random
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks import label_models
from benchmarks.datasets import Dataset, Writer, get_model_path
from dask_pairs.workloads import Workload, models
from dask_pairs.workloads.item_random import ItemBatch

_MIN_ROW_COUNT = 10**6
# For each label type, its converter and maximum row count. Long strings are limited to about 2 GB.
_LABEL_TYPES = {
    "small integers": (models.convert_to_int32, 10**8),
    "random 64-bit integers": (models.convert_to_random_ids, 10**8),
    "short strings": (label_models.convert_to_short_strings, 5 * 10**7),
    "UUIDs": (label_models.convert_to_uuids, 2 * 10**7),
    "URLs": (label_models.convert_to_urls, 2 * 10**7),
}


@dataclass(frozen=True)
class Shape:
    label_type: str
    row_count: int
    cluster_count: int
    has_zipf_sizes: bool
    is_sorted: bool
    agreement: float
    """The fraction of items whose predicted label equals their truth label."""
    has_uniform_errors: bool
    """Whether the other items move to any cluster, rather than to one of the next 20."""
    writer: Writer
    compression: str
    file_count: int

    def format_parameters(self) -> str:
        return (
            f"{self.cluster_count:,} {'Zipf' if self.has_zipf_sizes else 'uniform'} clusters, "
            f"{self.label_type}, {'sorted' if self.is_sorted else 'unsorted'}, "
            f"{self.agreement:.0%} agreement, "
            f"{'uniform' if self.has_uniform_errors else 'local'} errors, "
            f"writer {self.writer}, compression {self.compression}, {self.file_count} file(s)"
        )


@cache
def draw_shape(seed: int) -> Shape:
    """Return the shape of `seed`. Row and cluster counts are log-uniform."""
    generator = random.Random(seed)

    def draw_log_uniform(minimum: int, maximum: int) -> int:
        return round(math.exp(generator.uniform(math.log(minimum), math.log(maximum))))

    label_type = generator.choice(list(_LABEL_TYPES))
    row_count = draw_log_uniform(_MIN_ROW_COUNT, _LABEL_TYPES[label_type][1])
    return Shape(
        label_type=label_type,
        row_count=row_count,
        cluster_count=draw_log_uniform(10, row_count // 2),
        has_zipf_sizes=generator.random() < 0.5,
        is_sorted=generator.random() < 0.25,
        agreement=round(generator.uniform(0.5, 0.99), 2),
        has_uniform_errors=generator.random() < 0.5,
        writer=generator.choice(["pyarrow", "polars", "duckdb"]),
        compression=generator.choice(["snappy", "zstd", "none"]),
        file_count=generator.choice([1, 1, 4, 16, 64]),
    )


def generate_shape_labels(items: ItemBatch) -> models.Columns:
    shape, cluster_count = draw_shape(items.seed), items.cluster_count
    if shape.is_sorted:
        quantiles = items.indices / items.total_row_count
    else:
        quantiles = items.draw_uniform("truth")
    if shape.has_zipf_sizes:
        truth = label_models.compute_zipf_ranks(quantiles, cluster_count)
    else:
        truth = (quantiles * cluster_count).astype(np.int64)
    max_offset = cluster_count - 1 if shape.has_uniform_errors else min(20, cluster_count - 1)
    wrong_labels = (truth + 1 + items.draw_integers("pred", max_offset)) % cluster_count
    pred = np.where(items.draw_uniform("agreement") < shape.agreement, truth, wrong_labels)
    return models.map_labels({"truth": truth, "pred": pred}, _LABEL_TYPES[shape.label_type][0])


def create_random_dataset(seed: int) -> Dataset:
    shape = draw_shape(seed)
    workload = Workload(
        shape.format_parameters(),
        shape.row_count,
        get_model_path(generate_shape_labels),
        shape.cluster_count,
        rows_per_file=math.ceil(shape.row_count / shape.file_count),
        parquet_options={"compression": shape.compression},
    )
    return Dataset(f"random-{seed}", workload, shape.writer, seed, shape.cluster_count > 10**5)
