"""Writes the Parquet, TSV and `.npy` files of a workload in bounded memory."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from dask_pairs.storage.staged_dataset import StagedDataset, StagedPart
from dask_pairs.workloads.catalog import Workload
from dask_pairs.workloads.item_random import ItemBatch
from dask_pairs.workloads.models import Columns, LabelModel, compute_edge_length

# At this size, NumPy's temporary arrays fit in the CPU cache.
_BATCH_ROWS = 1 << 15
_MAX_THREADS = 4
_SIDES = ("truth", "pred")


class WorkloadWriter:
    """Writes the files of `workload` into `directory`, with labels drawn from `seed`."""

    def __init__(self, directory: Path, workload: Workload, seed: int) -> None:
        self.workload, self.seed = workload, seed
        self.model: LabelModel = resolve_name(workload.model)
        self._dataset = StagedDataset(directory.absolute(), replace_unfinished=True)
        self._cancelled = Event()

    def write_files(self) -> list[str]:
        """Write all files in parallel or, after an error, none. Returns their relative paths."""
        try:
            self._dataset.prepare()
            with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
                try:
                    parts = list(self._submit_files(pool))
                finally:
                    self._cancelled.set()
            self._dataset.commit(parts)
        except BaseException:
            self._dataset.abort()
            raise
        return [part.name for part in parts]

    def _submit_files(self, pool: ThreadPoolExecutor) -> Iterator[StagedPart]:
        layout, rows_per_file = self.workload.layout, self.workload.rows_per_file
        if layout == "volume":
            return pool.map(self._write_volume, _SIDES)
        models_by_prefix = {"": self.model}
        if layout == "join":
            models_by_prefix = {f"{side}/": partial(self._generate_side, side) for side in _SIDES}
        suffix, rows = "tsv" if layout == "tsv" else "parquet", range(self.workload.row_count)
        files = [
            (f"{prefix}part-{index:05}.{suffix}", model, rows[start : start + rows_per_file])
            for prefix, model in models_by_prefix.items()
            for index, start in enumerate(rows[::rows_per_file])
        ]
        return pool.map(self._write_table, *zip(*files, strict=True))

    def _generate_side(self, side: str, positions: ItemBatch) -> Columns:
        """Return the id and label columns at `positions` in the join dataset of `side`.

        Additional columns of the model replace the default id.
        """
        items = positions.permute_indices(f"{side} order")
        columns = self.model(items)
        ids = {name: column for name, column in columns.items() if name not in _SIDES}
        ids = ids or {"id": items.draw_unique_ids("id").view(np.int64)}
        return ids | {"label": columns[side]}

    def _iter_batches(self, model: LabelModel, row_range: range) -> Iterator[Columns]:
        cluster_count = self.workload.cluster_count or max(1, self.workload.row_count // 5)
        for start in row_range[::_BATCH_ROWS]:
            if self._cancelled.is_set():
                raise InterruptedError
            indices = np.arange(start, min(start + _BATCH_ROWS, row_range.stop), dtype=np.int64)
            yield model(ItemBatch(indices, self.workload.row_count, cluster_count, self.seed))

    def _iter_row_groups(self, model: LabelModel, row_range: range) -> Iterator[pa.Table]:
        rows_per_group = self.workload.rows_per_group
        for offset in range(0, len(row_range), rows_per_group):
            batches = self._iter_batches(model, row_range[offset : offset + rows_per_group])
            yield pa.concat_tables(map(pa.table, batches))

    def _write_table(self, name: str, model: LabelModel, row_range: range) -> StagedPart:
        row_groups = self._iter_row_groups(model, row_range)
        first_group = next(row_groups)
        schema, row_groups = first_group.schema, chain([first_group], row_groups)
        create_writer = partial(pq.ParquetWriter, **self.workload.parquet_options)
        if self.workload.layout == "tsv":
            options = csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
            create_writer = partial(csv.CSVWriter, write_options=options)
        with (
            self._dataset.stage_part(name, len(row_range)) as (part, sink),
            create_writer(sink, schema) as writer,
        ):
            for row_group in row_groups:
                writer.write_table(row_group, len(row_group))
        return part

    def _write_volume(self, side: str) -> StagedPart:
        shape = (compute_edge_length(self.workload.row_count),) * 3
        header = {"descr": np.dtype(np.uint64).str, "fortran_order": False, "shape": shape}
        with self._dataset.stage_part(f"{side}.npy", shape[0] ** 3) as (part, sink):
            np.lib.format.write_array_header_1_0(sink, header)
            for columns in self._iter_batches(self.model, range(part.row_count)):
                sink.write(columns[side].data)
        return part
