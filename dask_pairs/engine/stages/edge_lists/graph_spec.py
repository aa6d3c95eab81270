"""Describes the inputs of a job with edge lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dask_pairs.engine.job import ColumnKey, ColumnSpec
from dask_pairs.engine.stages.scan import DatasetSplit
from dask_pairs.model.edges import EdgeOptions, Edges
from dask_pairs.model.labels import LabelType
from dask_pairs.model.options import Rules
from dask_pairs.sources.base import ColumnRole


@dataclass(frozen=True)
class EdgeList:
    """One side's edges. The columns of `dataset` are those of `edges.columns`."""

    key: ColumnKey
    """The job column whose labels are the connected components."""
    dataset: DatasetSplit
    dataset_name: str
    edges: Edges
    is_swept: bool = False
    thresholds: Sequence[float] = ()
    """The thresholds to evaluate. If empty, the exact value of every edge is a threshold."""

    @property
    def field_count(self) -> int:
        """The field count of an edge's record: two endpoints, and in a sweep its key."""
        return 2 + self.is_swept

    @property
    def row_bytes(self) -> int:
        return sum(column.label_bytes for column in self.dataset.columns[: self.field_count])


@dataclass(frozen=True)
class GraphSpec:
    """One edge list and a labelled dataset, or two edge lists."""

    edge_lists: Sequence[EdgeList]
    labels: DatasetSplit
    """Its first column is the id. With two edge lists it has no other column, and no rows."""
    labels_name: str
    rules: Rules

    @property
    def id_column(self) -> ColumnSpec:
        return self.labels.columns[0]

    @property
    def has_labels(self) -> bool:
        return len(self.edge_lists) == 1

    @property
    def keeps_all_endpoints(self) -> bool:
        """Whether the endpoints of an edge that misses the threshold can affect a count."""
        return not self.has_labels or self.rules.unmatched != "error"

    @property
    def label_row_bytes(self) -> int:
        return sum(column.label_bytes for column in self.labels.columns)

    def estimate_record_bytes(self) -> int:
        """Return the size of the first shuffle, if no edge misses the threshold."""
        edge_bytes = sum(
            edge_list.dataset.row_count * edge_list.row_bytes for edge_list in self.edge_lists
        )
        return edge_bytes + self.labels.row_count * self.label_row_bytes


def create_graph_spec(
    sides: Sequence[DatasetSplit],
    names: Sequence[str],
    id_type: LabelType,
    options: EdgeOptions,
    rules: Rules,
) -> GraphSpec:
    """Describe the datasets `sides`, which have `names`, with all ids read as `id_type`."""
    ids = [spec for side in sides for spec in side.columns if spec.key[0] is ColumnRole.ID]
    id_bytes = min(spec.label_bytes for spec in ids if spec.label_type is id_type)
    edge_lists, labels, labels_name = [], None, ""
    roles = ColumnRole.TRUTH, ColumnRole.PRED
    for role, side, name, edges in zip(roles, sides, names, options[:2], strict=True):
        columns = [
            replace(spec, label_type=id_type, label_bytes=id_bytes) if spec in ids else spec
            for spec in side.columns
        ]
        if edges is None:
            labels, labels_name = replace(side, columns=columns), name
            continue
        columns[2:] = (replace(spec, label_bytes=8) for spec in columns[2:])
        is_swept = role is ColumnRole.PRED and options.sweep_thresholds is not None
        thresholds = options.sweep_thresholds if is_swept else None
        thresholds = thresholds or (() if edges.threshold is None else (edges.threshold,))
        dataset = replace(side, columns=columns)
        edge_lists.append(EdgeList((role, 0), dataset, name, edges, is_swept, thresholds))
    labels = labels or DatasetSplit([], edge_lists[0].dataset.columns[:1])
    return GraphSpec(edge_lists, labels, labels_name, rules)
