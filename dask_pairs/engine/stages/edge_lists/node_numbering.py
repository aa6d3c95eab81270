"""Replaces the ids of each edge by node numbers, in one pass over the shards for each endpoint.

The nodes of a shard are its labelled ids, then the left and the right ids that have no label.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext
from dask_pairs.engine.job import StepEstimate
from dask_pairs.engine.shuffle.base import PartitionSpec
from dask_pairs.engine.stages.edge_lists.edge_scan import (
    KEY_SAMPLE_STREAM,
    LABEL_STREAM,
    ScanGraph,
    create_scan_inputs,
    format_id,
    scan_graph,
)
from dask_pairs.engine.stages.edge_lists.graph_spec import GraphSpec
from dask_pairs.engine.stages.edge_lists.task_outputs import (
    ColumnWriter,
    OutputsReduction,
    TaskOutputs,
    create_range_inputs,
    get_range_task_count,
    iter_with_progress,
)
from dask_pairs.errors import InputError, OptionName
from dask_pairs.graph.edge_sorting import partition_edges
from dask_pairs.graph.key_table import KeyTable, replace_keys
from dask_pairs.graph.record_columns import get_integers, pack_columns, unpack_columns
from dask_pairs.graph.union_find import SHARD_SHIFT
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.serialization import concatenate_blocks, parse_records
from dask_pairs.records.word_format import NO_WORDS, Words
from dask_pairs.sources.schema import format_column_location

_LEFT, _RIGHT = range(2)


@dataclass(frozen=True)
class NumberedGraph:
    """The nodes of each shard, and the edges as node numbers.

    The edges of a list are the stream `("edges", index)`. It has a shard for each bucket of keys if
    the list is swept, and otherwise one shard.
    """

    graph: GraphSpec
    shard_count: int
    outputs: TaskOutputs

    @cached_property
    def shard_offsets(self) -> Words:
        """The index of the first node of each shard, and then the node count."""
        counts = (self.outputs.counts["nodes", index] for index in range(self.shard_count))
        return np.cumsum([0, *counts])

    @property
    def node_count(self) -> int:
        return int(self.shard_offsets[-1])

    def iter_nodes(self, context: TaskContext, shard_index: int) -> Iterator[list[Column]]:
        """Yield the columns of `graph.labels` for the nodes of a shard, in order, in parts."""
        field_count = len(self.graph.labels.columns)
        if len(records := self.outputs.load_shard(context, ("labels", shard_index))):
            yield unpack_columns(records, field_count)
        for endpoint in _LEFT, _RIGHT:
            if len(records := self.outputs.load_shard(context, ("ids", shard_index, endpoint))):
                (ids,) = unpack_columns(records, 1)
                flags = np.full(len(ids.values), LabelFlag.ABSENT, np.uint8)
                absent_labels = Column(np.zeros(len(flags), np.int32), None, flags)
                yield [ids, *[absent_labels] * (field_count - 1)]


def number_nodes(executor: Executor, graph: GraphSpec) -> NumberedGraph:
    """Read the inputs of `graph`, and number its nodes. Raises InputError for unmatched ids."""
    outputs, spec = scan_graph(executor, graph)
    byte_count, shard_count = outputs.nbytes, spec.shard_count
    consumed_keys = {LABEL_STREAM, KEY_SAMPLE_STREAM, *range(len(graph.edge_lists))}
    for reduction_type in _NumberLeftIds, _NumberRightIds:
        inputs = create_range_inputs(executor, shard_count, byte_count, outputs.token)
        numbered_graph = NumberedGraph(graph, shard_count, outputs)
        results = executor.map_reduce(reduction_type(numbered_graph, spec), inputs)
        if reduction_type is _NumberLeftIds:
            outputs.release_files(executor)
        kept_outputs = outputs.select_streams(outputs.streams.keys() - consumed_keys)
        outputs = TaskOutputs.combine([kept_outputs, results])
    _validate_endpoints(graph, outputs)
    return NumberedGraph(graph, shard_count, outputs)


def estimate_numbering_steps(executor: Executor, graph: GraphSpec) -> list[StepEstimate]:
    byte_count = graph.estimate_record_bytes()
    edge_bytes = sum(
        8 * edge_list.field_count * edge_list.dataset.row_count for edge_list in graph.edge_lists
    )
    task_count = get_range_task_count(executor, byte_count)
    return [
        StepEstimate(ScanGraph.stage_name, len(create_scan_inputs(executor, graph)), byte_count),
        StepEstimate(_NumberLeftIds.stage_name, task_count, byte_count),
        StepEstimate(_NumberRightIds.stage_name, task_count, edge_bytes),
    ]


@dataclass(frozen=True)
class _NumberIds(OutputsReduction[range]):
    source: NumberedGraph
    spec: PartitionSpec

    def iter_numbered_edges(
        self,
        context: TaskContext,
        shard_index: int,
        endpoint: int,
        ids: KeyTable,
        outputs: TaskOutputs,
    ) -> Iterator[tuple[int, Words, int]]:
        """Yield the list index, records and record count of the shard's edges, in chunks.

        The first id of each is numbered, and becomes the second field. New ids are added to `ids`
        and `outputs`.
        """
        graph, source = self.source.graph, self.source.outputs
        known_count, known_word_count = len(ids), len(ids.keys)
        labelled_count = sum(part.counts["labelled", shard_index] for part in (source, outputs))
        for index, edge_list in enumerate(graph.edge_lists):
            for records in source.iter_chunks(context, index, shard_index):
                codes = ids.encode_records(records, edge_list.field_count)
                outputs.counts["matches"] += int(codes.min() < labelled_count)
                code_offset = shard_index << SHARD_SHIFT
                yield (
                    index,
                    replace_keys(records, edge_list.field_count, codes, code_offset),
                    len(codes),
                )
        if len(new_ids := ids.keys[known_word_count:].copy()):
            outputs.store_words(context, ("ids", shard_index, endpoint), new_ids)
            if ("new id", endpoint) not in outputs.examples:
                example = format_id(graph, unpack_columns(new_ids, 1)[0], 0)
                outputs.examples["new id", endpoint] = example
        outputs.counts["nodes", shard_index] += len(ids) - known_count
        outputs.counts["unlabelled"] += len(ids) - known_count


class _NumberLeftIds(_NumberIds):
    stage_name = "Numbering left ids"

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        outputs, ids, edge_lists = TaskOutputs(), KeyTable(), self.source.graph.edge_lists
        writers = [
            ColumnWriter(context, self.spec, edge_list.field_count) for edge_list in edge_lists
        ]
        for shard_index in iter_with_progress(context, value):
            records = self._load_labels(context, shard_index, ids)
            outputs.store_words(context, ("labels", shard_index), records)
            outputs.counts["nodes", shard_index] = len(ids)
            outputs.counts["labelled", shard_index] = len(ids)
            for index, edges, _ in self.iter_numbered_edges(
                context, shard_index, _LEFT, ids, outputs
            ):
                writers[index].add_records(edges)
        outputs.streams.update(enumerate(writer.close() for writer in writers))
        if not value.start:
            sample = self.source.outputs.load_shard(context, KEY_SAMPLE_STREAM).view(np.float64)
            step = max(1, len(sample) // self.spec.shard_count)
            # The self-loops that only list items are not sampled, and have an infinite key.
            splitters = np.union1d(np.sort(sample)[step // 2 :: step], [np.inf])
            outputs.store_words(context, "splitters", splitters.view(np.int64))
        return outputs

    def _load_labels(self, context: TaskContext, shard_index: int, ids: KeyTable) -> Words:
        """Fill `ids` with the labelled ids of a shard, and return one record for each, in order."""
        field_count, records = len(self.source.graph.labels.columns), NO_WORDS
        ids.clear(len(ids))  # Shards have about equally many ids.
        for chunk in self.source.outputs.iter_chunks(context, LABEL_STREAM, shard_index):
            records = np.concatenate([records, chunk]) if len(records) else chunk
            codes = ids.encode_records(records, field_count)
            if len(ids) < len(codes):
                records = self._remove_repeated_rows(records, codes)
        return records

    def _remove_repeated_rows(self, records: Words, codes: NDArray[np.int32]) -> Words:
        """Return the first record of each id, or raise InputError if its others differ."""
        graph, first_rows = self.source.graph, np.unique(codes, return_index=True)[1]
        columns = unpack_columns(records, len(graph.labels.columns))
        rows = parse_records(records, len(columns)).get_field(0)
        row_codes = LabelDictionary(len(columns)).encode_labels(rows)
        if (is_different := row_codes != row_codes[first_rows][codes]).any():
            raise InputError(
                f"{format_column_location(graph.id_column.name, graph.labels_name)} has duplicated "
                f"ids, such as {format_id(graph, columns[0], int(is_different.argmax()))}, with "
                "different labels. An item must be in one cluster."
            )
        return concatenate_blocks([*pack_columns([column.take(first_rows) for column in columns])])


class _NumberRightIds(_NumberIds):
    stage_name = "Numbering right ids"

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        source, outputs, ids = self.source, TaskOutputs(), KeyTable()
        splitters = source.outputs.load_shard(context, "splitters").view(np.float64)
        writers = [
            _EdgeWriter(
                context, outputs, ("edges", index), splitters if edge_list.is_swept else None
            )
            for index, edge_list in enumerate(source.graph.edge_lists)
        ]
        label_field_count = len(source.graph.labels.columns)
        for shard_index in iter_with_progress(context, value):
            ids.clear(source.outputs.counts["nodes", shard_index])
            labels = source.outputs.load_shard(context, ("labels", shard_index))
            ids.encode_records(labels, label_field_count)
            ids.encode_records(source.outputs.load_shard(context, ("ids", shard_index, _LEFT)), 1)
            for index, edges, edge_count in self.iter_numbered_edges(
                context, shard_index, _RIGHT, ids, outputs
            ):
                if len(edges) > 3 * edge_count:  # The bits of some key needed an escape.
                    edges = np.stack([*map(get_integers, unpack_columns(edges, 3))], axis=1).ravel()
                writers[index].add_edges(edges)
        for writer in writers:
            writer.flush()
        return outputs


class _EdgeWriter:
    """Stores numbered edges in large blocks, which `splitters` divides by key unless it is None."""

    def __init__(
        self,
        context: TaskContext,
        outputs: TaskOutputs,
        key: Hashable,
        splitters: NDArray[np.float64] | None,
    ) -> None:
        self._store_words = partial(outputs.store_words, context, key)
        self._splitters, self._capacity = splitters, context.budget.max_shard_bytes // 16
        self._buffer, self._word_count = NO_WORDS, 0

    def add_edges(self, edges: Words) -> None:
        if self._word_count + len(edges) > len(self._buffer):
            self.flush()
            if len(edges) > len(self._buffer):
                self._buffer = np.empty(max(self._capacity, len(edges)), np.int64)
        self._buffer[self._word_count : self._word_count + len(edges)] = edges
        self._word_count += len(edges)

    def flush(self) -> None:
        edges, self._word_count = self._buffer[: self._word_count], 0
        if self._splitters is None:
            self._store_words(edges)
            self._buffer = NO_WORDS
        elif len(edges):
            self._store_words(*partition_edges(edges, self._splitters))


def _validate_endpoints(graph: GraphSpec, outputs: TaskOutputs) -> None:
    """Raise InputError if the ids of the two sides cannot match, or must and do not."""
    counts, examples = outputs.counts, outputs.examples
    locations = {
        (index, endpoint): format_column_location(
            edge_list.dataset.columns[endpoint].name, edge_list.dataset_name
        )
        for (index, edge_list), endpoint in product(enumerate(graph.edge_lists), (_LEFT, _RIGHT))
    }
    locations[LABEL_STREAM, _LEFT] = format_column_location(graph.id_column.name, graph.labels_name)
    streams = (LABEL_STREAM, 0) if graph.has_labels else (0, 1)
    if graph.has_labels:
        is_disjoint = not counts["matches"]
    else:
        is_disjoint = any(
            counts["integers", integer_stream] == 2 * counts["rows", integer_stream]
            and not counts["integers", other_stream]
            for integer_stream, other_stream in (streams, streams[::-1])
        )
    if is_disjoint and all(("id", stream) in examples for stream in streams):
        details = " ".join(
            f"{locations[stream, _LEFT]} has ids such as {examples['id', stream]}."
            for stream in streams
        )
        raise InputError(f"No id is in both datasets. {details} Check the names of the id columns.")
    if graph.has_labels and graph.rules.unmatched == "error" and counts["unlabelled"]:
        endpoint = _LEFT if ("new id", _LEFT) in examples else _RIGHT
        raise InputError(
            t"{locations[0, endpoint]} has ids that have no label, such as "
            t"{examples['new id', endpoint]}. {locations[LABEL_STREAM, _LEFT]} lacks "
            t"{counts['unlabelled']:,} of the endpoints. Choose with {OptionName('unmatched')}: "
            t"'singleton' makes each a cluster of its own on the side that lacks it, and 'drop' "
            t"leaves them out."
        )
