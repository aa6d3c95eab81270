"""Reads and validates the edges, and shuffles them and the labelled rows by their first id."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.engine.shuffle.base import PartitionSpec
from dask_pairs.engine.shuffle.coordinator import create_partition_spec
from dask_pairs.engine.stages.edge_lists.graph_spec import EdgeList, GraphSpec
from dask_pairs.engine.stages.edge_lists.task_outputs import (
    ColumnWriter,
    OutputsReduction,
    TaskOutputs,
)
from dask_pairs.engine.stages.scan import DatasetSplit
from dask_pairs.errors import InputError
from dask_pairs.graph.edge_keys import compute_keys, convert_similarities, find_excluded_edges
from dask_pairs.graph.record_columns import get_row_labels
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import ColumnEncoder, InvalidValueError
from dask_pairs.records.word_format import is_header
from dask_pairs.sources.base import FlaggedValues, Values
from dask_pairs.sources.coalescing import RawBatch
from dask_pairs.sources.schema import format_column_location

# The stream of the labelled rows. That of an edge list is its index.
LABEL_STREAM = -1
KEY_SAMPLE_STREAM = "key sample"
# The keys that are sampled for each shard, from which a sweep divides the edges evenly.
_SAMPLED_KEYS_PER_SHARD = 64

type _ScanInput = tuple[int, DatasetSplit]
# The two id columns, and any similarities.
type _EncodedEdges = tuple[list[Column], NDArray[np.floating] | None]


def scan_graph(executor: Executor, graph: GraphSpec) -> tuple[TaskOutputs, PartitionSpec]:
    """Shuffle all inputs, into so many shards that the distinct ids of each fit in a task."""
    spec = create_partition_spec(executor, [1], [1], graph.estimate_record_bytes())
    while True:
        inputs = create_scan_inputs(executor, graph, spec)
        outputs = executor.map_reduce(ScanGraph(graph, spec), inputs)
        byte_count = outputs.nbytes
        required_spec = create_partition_spec(executor, [1], [1], byte_count)
        max_bytes = 1.5 * spec.shard_count * executor.budget.max_shard_bytes
        if byte_count <= max_bytes or required_spec.shard_count <= spec.shard_count:
            return outputs, spec
        logger.info("Reading again, as the records have %d bytes, above the estimate", byte_count)
        outputs.release_files(executor)
        spec = required_spec
        del outputs


def create_scan_inputs(
    executor: Executor, graph: GraphSpec, spec: PartitionSpec | None = None
) -> list[TaskInput[_ScanInput]]:
    sides = [
        (index, edge_list.dataset, edge_list.row_bytes)
        for index, edge_list in enumerate(graph.edge_lists)
    ]
    if graph.has_labels:
        sides.append((LABEL_STREAM, graph.labels, graph.label_row_bytes))
    job = (
        spec,
        [
            (edge_list.edges, edge_list.is_swept, edge_list.thresholds)
            for edge_list in graph.edge_lists
        ],
    )
    return [
        TaskInput((stream, cast(DatasetSplit, split)), (stream, identity, job), weight, delayed)
        for stream, dataset, row_bytes in sides
        for split, identity, weight, delayed in dataset.create_inputs(executor, row_bytes)
    ]


@dataclass(frozen=True)
class ScanGraph(OutputsReduction[_ScanInput]):
    stage_name = "Sharding edges"
    graph: GraphSpec
    spec: PartitionSpec

    def map(self, context: TaskContext, value: _ScanInput) -> TaskOutputs:
        (stream, split), outputs = value, TaskOutputs()
        if stream == LABEL_STREAM:
            field_count, batches = len(split.columns), self._read_labels(context, split, outputs)
        else:
            field_count = self.graph.edge_lists[stream].field_count
            batches = self._read_edges(context, stream, split, outputs)
        writer = ColumnWriter(context, self.spec, field_count)
        for columns in batches:
            if ("id", stream) not in outputs.examples and len(columns[0].values):
                outputs.examples["id", stream] = format_id(self.graph, columns[0], 0)
            writer.add_columns(columns)
        outputs.streams[stream] = writer.close()
        return outputs

    def _read_labels(
        self, context: TaskContext, split: DatasetSplit, outputs: TaskOutputs
    ) -> Iterator[list[Column]]:
        for batch in split.iter_batches(context):
            outputs.counts["rows"] += batch.row_count
            for spec in split.columns:
                flags = batch.columns[spec.key].flags
                if flags is not None and (is_null := flags == LabelFlag.NULL).any():
                    location = batch.locate_column(spec, is_null)
                    if spec is split.columns[0]:
                        raise InputError(f"{location} has null ids. Every row needs an id.")
                    outputs.examples.setdefault(("null", spec.key), location)
            yield [batch.columns[spec.key] for spec in split.columns]

    def _read_edges(
        self, context: TaskContext, stream: int, split: DatasetSplit, outputs: TaskOutputs
    ) -> Iterator[list[Column]]:
        edge_list, random = self.graph.edge_lists[stream], np.random.default_rng(0)
        encoder = _EdgeEncoder(edge_list)
        sample_size = _SAMPLED_KEYS_PER_SHARD * self.spec.shard_count
        sample_rate = min(1.0, sample_size / (edge_list.dataset.row_count or 1))
        sign, sampled_keys = edge_list.edges.sign, [np.empty(0)]
        for batch in split.iter_raw_batches(context):
            outputs.counts["rows"] += batch.row_count
            columns, values = encoder.encode_batch(batch)
            if not self.graph.has_labels:
                outputs.counts["rows", stream] += batch.row_count
                outputs.counts["integers", stream] += sum(map(_count_integers, columns))
            if values is not None and edge_list.thresholds:
                is_excluded = find_excluded_edges(values, sign, edge_list.thresholds)
                if self.graph.keeps_all_endpoints:
                    yield from _iter_self_loops(columns, is_excluded, edge_list.is_swept)
                rows = np.flatnonzero(~is_excluded)
                columns = [column.take(rows) for column in columns]
                values = values[rows] if edge_list.is_swept else None
            if values is not None and edge_list.is_swept and len(values):
                keys = compute_keys(values, sign, edge_list.thresholds)
                columns.append(Column.from_integers(keys.view(np.int64)))
                sampled_keys.append(random.choice(keys, random.binomial(len(keys), sample_rate)))
            yield columns
        outputs.store_words(context, KEY_SAMPLE_STREAM, np.concatenate(sampled_keys).view(np.int64))


def _iter_self_loops(
    endpoints: Sequence[Column], mask: NDArray[np.bool_], has_keys: bool
) -> Iterator[list[Column]]:
    """Yield a self-loop for each endpoint in `mask`. It lists an item, and connects nothing."""
    rows = np.flatnonzero(mask)
    keys = [Column(np.full(len(rows), np.inf).view(np.int64))] if has_keys else []
    for column in endpoints:
        ids = column.take(rows)
        yield [ids, ids, *keys]


class _EdgeEncoder:
    def __init__(self, edge_list: EdgeList) -> None:
        self._specs = edge_list.dataset.columns
        self._encoders = [ColumnEncoder(spec.label_type) for spec in self._specs[:2]]

    def encode_batch(self, batch: RawBatch) -> _EncodedEdges:
        """Raises InputError, naming the column and the file, for an invalid value."""
        try:
            return self._encode_values(batch.values, batch.segments[0].source_names)
        except InputError:
            for segment in batch.segments:  # The first one that fails names its file.
                self._encode_values(segment.values, segment.source_names)
            raise

    def _encode_values(self, batch: Sequence[Values], source_names: Sequence[str]) -> _EncodedEdges:
        columns, similarities = [], None
        for index, (spec, values) in enumerate(zip(self._specs, batch, strict=True)):
            try:
                if isinstance(values, FlaggedValues):
                    raise InvalidValueError("is part of a saved table, not of an edge list.")
                if index == 2:
                    similarities = convert_similarities(values)
                    continue
                columns.append(self._encoders[index](values))
                if (flags := columns[-1].flags) is not None and flags.any():
                    raise InvalidValueError("has null ids. Every edge needs two endpoints.")
            except InvalidValueError as error:
                location = format_column_location(spec.name, source_names[index])
                raise InputError(t"{location} {error}") from None
        return [column._replace(flags=None) for column in columns], similarities


def format_id(graph: GraphSpec, ids: Column, row: int) -> str:
    return repr(get_row_labels(ids.take([row])).decode(graph.id_column.label_type)[0])


def _count_integers(ids: Column) -> int:
    if ids.label_array is None:
        return len(ids.values)
    labels = get_row_labels(ids)
    return int(np.count_nonzero(~is_header(labels.words[labels.starts])))
