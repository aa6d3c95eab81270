"""Converts edge lists to labels, and presents the items as splits for the count stage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.engine.job import (
    Batch,
    ColumnKey,
    ColumnSpec,
    InputSplit,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.engine.shuffle.base import PartitionSpec
from dask_pairs.engine.shuffle.coordinator import create_partition_spec
from dask_pairs.engine.stages.edge_lists.graph_spec import GraphSpec
from dask_pairs.engine.stages.edge_lists.node_numbering import (
    NumberedGraph,
    estimate_numbering_steps,
    number_nodes,
)
from dask_pairs.engine.stages.edge_lists.root_search import (
    ROOT_STAGE_NAME,
    find_roots,
    get_window_size,
)
from dask_pairs.engine.stages.edge_lists.task_outputs import (
    ColumnWriter,
    OutputsReduction,
    TaskOutputs,
    create_range_inputs,
    get_range_task_count,
    iter_with_progress,
)
from dask_pairs.graph.key_table import KeyTable
from dask_pairs.graph.record_columns import get_integers, pack_columns, unpack_columns
from dask_pairs.graph.smallest_ids import select_smallest_ids
from dask_pairs.model.labels import LabelType
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import concatenate_blocks
from dask_pairs.records.word_format import Words
from dask_pairs.sources.base import BATCH_ROWS, ColumnRole

_ITEM_STREAM = "items"


@dataclass(frozen=True)
class ComponentsStage(Stage):
    graph: GraphSpec
    keeps_ids: bool = False
    """Whether the batches of the splits include the id column."""

    def run(self, state: JobState) -> None:
        executor, graph = state.executor, self.graph
        numbered_graph = number_nodes(executor, graph)
        items, inputs = _shuffle_items(executor, numbered_graph)
        keys = [column.key for column in graph.labels.columns[1:]]
        keys += (edge_list.key for edge_list in graph.edge_lists)
        locations = {key: numbered_graph.outputs.examples.get(("null", key), "") for key in keys}
        shard_count, splits = inputs[-1].value.stop, list[TaskInput[InputSplit]]()
        for shards, identity, weight, _ in inputs:
            row_count = ceil(numbered_graph.node_count * len(shards) / shard_count)
            split = _ComponentSplit(items, shards, row_count, locations, self.keeps_ids)
            splits.append(TaskInput(split, identity, weight))
        state.splits, state.joined_row_count = splits, numbered_graph.outputs.counts["rows"]
        if not state.job.rereads_splits:
            state.on_splits_counted = lambda _: items.outputs.release_streams(executor)

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        graph, node_count = self.graph, job.estimated_row_count
        window_count = max(1, ceil(node_count / get_window_size(executor)))
        item_bytes = node_count * (graph.label_row_bytes + 8 * len(graph.edge_lists))
        task_count = get_range_task_count(executor, item_bytes)
        steps = [
            StepEstimate(ROOT_STAGE_NAME, 2 * window_count - 1, 8 * node_count),
            StepEstimate(_ShuffleItems.stage_name, task_count, item_bytes),
        ]
        return estimate_numbering_steps(executor, graph) + steps * len(graph.edge_lists)


def _shuffle_items(
    executor: Executor, numbered_graph: NumberedGraph
) -> tuple[_ItemsByRoot, list[TaskInput[range]]]:
    """Return the items by their root under the last edge list, and the shards of each task."""
    graph = numbered_graph.graph
    roots = [find_roots(executor, numbered_graph, index) for index in range(len(graph.edge_lists))]
    sources = [numbered_graph.outputs, *roots]
    byte_count = sum(source.nbytes for source in sources)
    spec = create_partition_spec(executor, [1], [1], byte_count)
    identity = [source.token for source in sources], spec
    inputs = create_range_inputs(executor, numbered_graph.shard_count, byte_count, identity)
    field_count = len(graph.labels.columns) + len(roots)
    outputs = executor.map_reduce(_ShuffleItems(numbered_graph, roots, spec, field_count), inputs)
    for source in sources:
        source.release_streams(executor)
    items = _ItemsByRoot(outputs, field_count, graph.id_column.label_type)
    if not graph.has_labels:
        inputs = create_range_inputs(executor, spec.shard_count, byte_count, outputs.token)
        items = replace(items, outputs=executor.map_reduce(_ShuffleByNextRoot(items, spec), inputs))
        outputs.release_streams(executor)
    return items, create_range_inputs(executor, spec.shard_count, byte_count, items.outputs.token)


@dataclass(frozen=True)
class _ShuffleItems(OutputsReduction[range]):
    """Shuffles a record for each node: its first root, its id, any second root, and its labels."""

    stage_name = "Labelling components"
    numbered_graph: NumberedGraph
    roots: Sequence[TaskOutputs]
    spec: PartitionSpec
    field_count: int

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        writer = ColumnWriter(context, self.spec, self.field_count)
        for shard_index in iter_with_progress(context, value):
            roots, start = [part.load_shard(context, shard_index) for part in self.roots], 0
            for ids, *labels in self.numbered_graph.iter_nodes(context, shard_index):
                rows = slice(start, start := start + len(ids.values))
                first_roots, *other_roots = (Column(words[rows]) for words in roots)
                writer.add_columns([first_roots, ids, *other_roots, *labels])
        return TaskOutputs({_ITEM_STREAM: writer.close()})


@dataclass(frozen=True)
class _ItemsByRoot:
    """Records that start with a root and an id, shuffled by the root."""

    outputs: TaskOutputs
    field_count: int
    id_type: LabelType

    def iter_labelled_items(self, context: TaskContext, shards: range) -> Iterator[list[Column]]:
        """Yield the columns after the root, followed by the smallest id that has that root."""
        roots = KeyTable()
        for shard_index in iter_with_progress(context, shards):
            byte_count = self.outputs.get_shard_bytes(_ITEM_STREAM, shard_index)
            is_loaded = byte_count <= context.budget.max_shard_bytes
            roots.clear(len(roots))  # Shards have about equally many roots.
            labels = None if is_loaded else self._find_labels(context, shard_index, roots)
            for records in self.outputs.iter_chunks(context, _ITEM_STREAM, shard_index):
                _, *columns = unpack_columns(records, self.field_count)
                codes = roots.encode_records(records, self.field_count)
                labels = labels or select_smallest_ids(codes, len(roots), columns[0], self.id_type)
                yield [*columns, labels._replace(values=labels.values.take(codes))]

    def _find_labels(
        self, context: TaskContext, shard_index: int, roots: KeyTable
    ) -> Column | None:
        """Return the smallest id of each root, for a shard with a heavy key."""
        labels, blocks = None, list[Words]()
        for records in self.outputs.iter_chunks(context, _ITEM_STREAM, shard_index):
            ids = unpack_columns(records, self.field_count)[1]
            blocks += pack_columns([Column(roots.encode_records(records, self.field_count)), ids])
            code_column, ids = unpack_columns(concatenate_blocks(blocks), 2)
            codes = get_integers(code_column).astype(np.int32)
            labels = select_smallest_ids(codes, len(roots), ids, self.id_type)
            blocks = [*pack_columns([Column(np.arange(len(roots))), labels])]
        return labels


@dataclass(frozen=True)
class _ShuffleByNextRoot(OutputsReduction[range]):
    stage_name = "Labelling predicted components"
    items: _ItemsByRoot
    spec: PartitionSpec

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        writer = ColumnWriter(context, self.spec, self.items.field_count)
        for ids, roots, *labels in self.items.iter_labelled_items(context, value):
            writer.add_columns([roots, ids, *labels])
        return TaskOutputs({_ITEM_STREAM: writer.close()})


@dataclass(frozen=True)
class _ComponentSplit:
    items: _ItemsByRoot
    shards: range
    row_count: int
    null_locations: Mapping[ColumnKey, str]
    """For each column after the id, in order, the location of a null label."""
    keeps_ids: bool

    def iter_batches(self, context: TaskContext) -> Iterator[Batch]:
        for ids, *columns in self.items.iter_labelled_items(context, self.shards):
            for start in range(0, len(ids.values), BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                batch_columns = [_narrow_integers(column.take(rows)) for column in columns]
                row_count = len(batch_columns[0].values)
                columns_by_key = dict(zip(self.null_locations, batch_columns, strict=True))
                if self.keeps_ids:
                    columns_by_key[ColumnRole.ID, 0] = ids.take(rows)
                yield Batch(columns_by_key, None, row_count, row_count, self._locate_column)

    def _locate_column(self, spec: ColumnSpec, mask: NDArray[np.bool_]) -> str:
        return self.null_locations[spec.key]


def _narrow_integers(column: Column) -> Column:
    """Return `column` as int32 if it fits, which is faster to count."""
    if column.label_array is not None:
        return column
    return Column.from_integers(column.values)._replace(flags=column.flags)
