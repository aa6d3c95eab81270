"""Converts opened inputs and options to an execution plan. It runs no stage."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dask_pairs.counting.rules import parse_rule_labels
from dask_pairs.engine.job import ColumnKey, ColumnSpec, JobSpec, Stage
from dask_pairs.engine.output_writers import OutputWriters
from dask_pairs.engine.stages.collect_table import CollectTableStage
from dask_pairs.engine.stages.count import CountStage
from dask_pairs.engine.stages.scan import DatasetSplit, ScanStage
from dask_pairs.engine.stages.summarize import ExplainStage, SummarizeStage
from dask_pairs.model.edges import EdgeOptions
from dask_pairs.model.interval_options import get_sample_design
from dask_pairs.model.labels import Label, LabelFlag, LabelType
from dask_pairs.model.options import Options, Rules
from dask_pairs.sources.base import ColumnInfo, ColumnRole, Dataset
from dask_pairs.sources.schema import get_decimal_type, merge_digit_counts

# Assumed for text and bytes. Other labels take one word.
_ESTIMATED_TEXT_BYTES = 32
# Each type can represent the ids of those after it.
_JOIN_TYPE_ORDER = (
    LabelType.BYTES,
    LabelType.TEXT,
    LabelType.MIXED,
    LabelType.UINT,
    LabelType.INT,
    LabelType.BOOL,
)


class ExecutionPlan(NamedTuple):
    job: JobSpec
    stages: Sequence[Stage]


def create_plan(
    datasets: Sequence[Dataset],
    options: Options,
    writers: OutputWriters,
    table_only: bool,
    label_bytes: Mapping[ColumnKey, int] | None = None,
    edge_options: EdgeOptions | None = None,
) -> ExecutionPlan:
    """Plan a job on one dataset, or on two that are joined by id, which may be edge lists.

    With `table_only` it builds the table and no summary. `label_bytes` replaces the assumed size
    of labels. Raises InputError for a rule label that its column cannot hold.
    """
    if datasets[2:]:
        from dask_pairs.engine.stages.run_sequence import RunSequenceStage

        truth, *runs = datasets
        plans = [
            create_plan((truth, run), options, writers, table_only, label_bytes) for run in runs
        ]
        return ExecutionPlan(plans[0].job, [RunSequenceStage(plans)])
    sides = create_dataset_splits(datasets, options.rules, label_bytes or {})
    dataset_names = [dataset.name for dataset in datasets]
    specs = {spec.key: spec for side in sides for spec in side.columns}
    row_count = max(side.row_count for side in sides)
    graph = None
    if edge_options:
        from dask_pairs.engine.stages.edge_lists.graph_spec import create_graph_spec

        id_specs = (spec for spec in specs.values() if spec.key[0] is ColumnRole.ID)
        id_type = _unify_label_types(spec.label_type for spec in id_specs)
        graph = create_graph_spec(sides, dataset_names, id_type, edge_options, options.rules)
        for edge_list in graph.edge_lists:
            name = str(edge_list.edges)
            specs[edge_list.key] = replace(graph.id_column, key=edge_list.key, name=name)
        row_count = graph.labels.row_count or 2 * sum(side.row_count for side in sides)
    weight_spec, keeps_ids = specs.get((ColumnRole.WEIGHT, 0)), writers.errors is not None
    job = JobSpec(
        specs[ColumnRole.TRUTH, 0],
        [spec for spec in specs.values() if spec.key[0] is ColumnRole.PRED],
        specs.get((ColumnRole.BY, 0)),
        options.rules,
        row_count,
        sample_design=get_sample_design(options),
        rereads_splits=keeps_ids or weight_spec is not None,
    )
    stages: list[Stage] = [ScanStage(sides[0]), CountStage()]
    if graph and graph.edge_lists[-1].is_swept:
        from dask_pairs.engine.stages.edge_lists.threshold_sweep import SweepStage

        return ExecutionPlan(job, [SweepStage(graph)])
    if graph:
        from dask_pairs.engine.stages.edge_lists.components import ComponentsStage

        stages[0] = ComponentsStage(graph, keeps_ids)
    elif sides[1:]:
        from dask_pairs.engine.stages.join import JoinStage

        stages[0] = JoinStage(sides, dataset_names, keeps_ids=keeps_ids)
    stages.append(CollectTableStage() if table_only else SummarizeStage(options.outputs.explain))
    if job.sample_design:
        from dask_pairs.engine.stages.interval_sums import IntervalStage

        stages[-1] = IntervalStage(job.sample_design, options.outputs.explain)
    if options.outputs.explain:
        stages.append(ExplainStage())
    if writers.table:
        from dask_pairs.engine.stages.save_table import SaveTableStage

        has_flags = any(column.has_flags for dataset in datasets for column in dataset.columns)
        stages.append(
            SaveTableStage(job, writers.table, has_flags or options.rules.may_flag_labels)
        )
    if weight_spec:
        from dask_pairs.engine.stages.weigh_items import WeighItemsStage

        stages.append(WeighItemsStage(weight_spec))
    if writers.clusters:
        from dask_pairs.engine.stages.exports.save_clusters import SaveClustersStage

        stages.append(SaveClustersStage(writers.clusters))
    if writers.errors:
        from dask_pairs.engine.stages.exports.save_errors import SaveErrorsStage

        ids = sides[0].columns[: len(options.inputs.id_columns[0])]
        if graph:
            ids = [replace(graph.id_column, key=(ColumnRole.ID, 0))]
        kept_specs_by_name = {
            spec.name: spec for spec in specs.values() if spec.key[0] is ColumnRole.KEEP
        }
        kept_specs = [kept_specs_by_name[name] for name in options.outputs.kept_columns]
        stages.append(SaveErrorsStage(job, writers.errors, ids, kept_specs))
    return ExecutionPlan(job, stages)


def create_pairwise_plan(
    plan: ExecutionPlan, index_pairs: Sequence[tuple[int, int]]
) -> ExecutionPlan:
    """Return `plan` with a table for each of `index_pairs`. Index 0 is the column of the truth."""
    from dask_pairs.engine.stages.all_pairs import AllPairsStage

    scan = plan.stages[0]
    assert isinstance(scan, ScanStage)
    columns = [plan.job.truth, *plan.job.preds]
    truths, preds = ([columns[index] for index in side] for side in zip(*index_pairs, strict=True))
    return ExecutionPlan(replace(plan.job, truths=truths, preds=preds), [AllPairsStage(scan)])


def create_dataset_splits(
    datasets: Sequence[Dataset], rules: Rules, label_bytes: Mapping[ColumnKey, int]
) -> list[DatasetSplit]:
    """Return each dataset with a spec for each of its columns."""
    role_counts = Counter[ColumnRole]()
    columns = [column for dataset in datasets for column in dataset.columns]

    def create_spec(column: ColumnInfo) -> ColumnSpec:
        assert column.role
        if column.role in (ColumnRole.WEIGHT, ColumnRole.KEEP):
            return _create_value_spec(column, columns, label_bytes)
        key, label_type = (column.role, role_counts[column.role]), column.label_type
        role_counts[column.role] += 1
        types = _get_counterpart_types(datasets, key)
        if len(types) > 1:
            label_type = _unify_label_types(types)
        is_text = label_type in (LabelType.TEXT, LabelType.BYTES, LabelType.MIXED)
        byte_count = label_bytes.get(key, _ESTIMATED_TEXT_BYTES if is_text else 8)
        return ColumnSpec(key, column.name, label_type, _parse_rules(column, rules), byte_count)

    return [
        DatasetSplit(dataset.partitions, [*map(create_spec, dataset.columns)])
        for dataset in datasets
    ]


def _create_value_spec(
    column: ColumnInfo, columns: Sequence[ColumnInfo], label_bytes: Mapping[ColumnKey, int]
) -> ColumnSpec:
    """Return the spec of a weight or kept column, which is the same in both datasets."""
    assert column.role
    columns = [other_column for other_column in columns if other_column.role is column.role]
    key = column.role, [other_column.name for other_column in columns].index(column.name)
    columns = [other_column for other_column in columns if other_column.name == column.name]
    label_types = {other_column.label_type for other_column in columns}
    label_type = _unify_label_types(label_types) if len(label_types) > 1 else column.label_type
    is_numeric = label_type in (LabelType.INT, LabelType.UINT)
    if column.role is ColumnRole.WEIGHT or (
        is_numeric and any(other_column.is_real for other_column in columns)
    ):
        return ColumnSpec(key, column.name, LabelType.INT, {}, 8, is_real=True)
    digit_counts = merge_digit_counts([other_column.digit_counts for other_column in columns])
    decimal_type = get_decimal_type(digit_counts) if is_numeric else None
    label_type = label_type if decimal_type is None else LabelType.TEXT
    is_text = label_type in (LabelType.TEXT, LabelType.BYTES, LabelType.MIXED)
    byte_count = label_bytes.get(key, _ESTIMATED_TEXT_BYTES if is_text else 8)
    return ColumnSpec(key, column.name, label_type, {}, byte_count, decimal_type=decimal_type)


def _unify_label_types(types: Iterable[LabelType]) -> LabelType:
    """Return the type in which equal values of all `types` get equal words."""
    label_type = min(types, key=_JOIN_TYPE_ORDER.index)
    # The type of Python objects or lazy categories is not known yet, and text matches any.
    return LabelType.TEXT if label_type is LabelType.MIXED else label_type


def _get_counterpart_types(datasets: Sequence[Dataset], key: ColumnKey) -> list[LabelType]:
    """Return the type of one id or `by` column in each dataset that has it."""
    role, index = key
    if role not in (ColumnRole.ID, ColumnRole.BY):
        return []
    types_by_dataset = (
        [column.label_type for column in dataset.columns if column.role is role]
        for dataset in datasets
    )
    return [types[index % len(types)] for types in types_by_dataset if types]


def _parse_rules(column: ColumnInfo, rules: Rules) -> dict[LabelFlag, list[Label]]:
    rule_labels = {}
    if column.role in (ColumnRole.TRUTH, ColumnRole.PRED) and not column.is_all_null:
        side = "truth" if column.role is ColumnRole.TRUTH else "pred"
        for flag, rule in (LabelFlag.IGNORE, f"{side}_ignore"), (LabelFlag.NOISE, f"{side}_noise"):
            if (value := getattr(rules, rule)) is not None:
                rule_labels[flag] = parse_rule_labels(
                    rule, value, column.name, column.label_type, column.bounds, column.is_from_text
                )
    return rule_labels
