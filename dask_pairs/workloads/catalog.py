"""The named workloads. They are data only, so listing them imports neither NumPy nor Arrow."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from dask_pairs.model.options import Path

_MODELS = "dask_pairs.workloads.models"


@dataclass(frozen=True)
class Workload:
    """The size, label distribution and file layout of a sample dataset."""

    description: str
    row_count: int
    model: str
    """The `LabelModel` that generates the columns, as "module:function"."""
    cluster_count: int | None = None
    """The number of truth clusters. None means `row_count // 5`."""
    layout: Literal["parquet", "tsv", "join", "volume"] = "parquet"
    rows_per_file: int = 5_000_000
    rows_per_group: int = 1 << 20
    """The Parquet row group size, which bounds the writer's memory. The default is pyarrow's."""
    parquet_options: Mapping[str, object] = field(default_factory=dict)
    """Keyword arguments of `pyarrow.parquet.ParquetWriter`."""

    def get_score_arguments(self, directory: Path) -> list[str]:
        """Return the arguments of `dask-pairs score` for this workload's files in `directory`."""
        truth, pred = os.path.join(directory, "truth"), os.path.join(directory, "pred")
        if self.layout == "volume":
            return [f"{truth}.npy", "--pred-data", f"{pred}.npy"]
        if self.layout == "join":
            return [truth, "--pred-data", pred, "--truth", "label", "--pred", "label", "--on", "id"]
        return [os.fspath(directory), "--truth", "truth", "--pred", "pred"]


WORKLOADS = {
    "few": Workload(
        "int32 labels in 1,000 clusters; 80% of rows agree and the rest are uniform",
        row_count=200_000_000,
        model=f"{_MODELS}:generate_few_clusters",
        cluster_count=1000,
    ),
    "words": Workload(
        "20-byte strings in 200 clusters; 80% of rows agree and the rest are uniform",
        row_count=100_000_000,
        model=f"{_MODELS}:generate_string_labels",
        cluster_count=200,
    ),
    "wide": Workload(
        "int32 labels in 100,000 clusters; 20% of rows move to one of the next 20",
        row_count=100_000_000,
        model=f"{_MODELS}:generate_banded_errors",
        cluster_count=100_000,
    ),
    "many": Workload(
        "random 64-bit ids, five rows per cluster; 5% move to the next, 5% to new clusters",
        row_count=100_000_000,
        model=f"{_MODELS}:generate_many_clusters",
    ),
    "names": Workload(
        "as many, with the ids as decimal strings",
        row_count=30_000_000,
        model=f"{_MODELS}:generate_decimal_labels",
    ),
    "join": Workload(
        "as many, in two datasets (id, label) with their rows in different orders",
        row_count=50_000_000,
        model=f"{_MODELS}:generate_many_clusters",
        layout="join",
    ),
    "volume": Workload(
        "a cube of uint64 voxels in 16x16x16 blocks, against a shifted copy",
        row_count=464**3,
        model=f"{_MODELS}:generate_volume_blocks",
        layout="volume",
    ),
}
