"""Opens a job's arguments as datasets. This is the engine's entry point to the readers."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.edges import Edges
from dask_pairs.model.options import InputOptions, RunDatasets
from dask_pairs.sources.base import ColumnRole, Dataset, InputSpec, ReadOptions, TaskScheduler
from dask_pairs.sources.dispatch import open_arrays, open_dataset
from dask_pairs.sources.fingerprints import ZarrSnapshot, compute_input_fingerprint
from dask_pairs.sources.schema import MissingColumnError

# The roles whose column may be in either of two datasets.
_SHARED_ROLES = (ColumnRole.BY, ColumnRole.COUNT, ColumnRole.WEIGHT, ColumnRole.KEEP)

# The role of a column, and its array or name.
type _Argument = tuple[ColumnRole, object]


@dataclass(frozen=True)
class JobInputs:
    """The opened inputs of one job."""

    datasets: tuple[Dataset, ...]
    """One dataset, or the truth and those to join with it, each with its ID columns first.

    The column order of each side is ID, TRUTH, BY, COUNT, WEIGHT, KEEP, then the candidates.
    An edge list has two ID columns, and may have a SIMILARITY column.
    """
    input_names: tuple[str, ...]
    """The name of each input before alignment, without credentials."""
    file_count: int
    _sources: Sequence[object]
    _zarr_snapshot: ZarrSnapshot

    def get_fingerprint(self) -> str | None:
        """Return the real path, size and modification time of every input file, as text.

        Returns None if an input is in memory or a Dask collection, or cannot be listed.
        """
        return compute_input_fingerprint(self._sources)

    def verify_unchanged(self) -> None:
        """Raise InputError if a Zarr input was modified since `open_inputs`."""
        self._zarr_snapshot.verify_unchanged()


def open_inputs(
    truth: object,
    preds: Mapping[str, object],
    inputs: InputOptions,
    read_options: ReadOptions,
    scheduler: TaskScheduler,
    align: bool = True,
    *,
    unmatched: str = "error",
    kept_columns: Sequence[str] = (),
) -> JobInputs:
    """Open `truth` and `preds`, which are arrays, or column names if `inputs.data` is set.

    With `align=False`, two datasets that are matched by position stay separate, which avoids
    counting their rows. The `by`, `count`, `weight` and kept columns are read from the truth's
    dataset if it has them, and otherwise from the prediction's. A join reads `count`, and with
    `unmatched="singleton"` also the others, from each dataset that has it.
    Raises InputError for an invalid path, column or type.
    """
    arguments: list[_Argument] = [(ColumnRole.TRUTH, truth)]
    for role in ColumnRole.BY, ColumnRole.COUNT, ColumnRole.WEIGHT:
        if (value := getattr(inputs, role.value)) is not None:
            arguments.append((role, value))
    arguments += [(ColumnRole.KEEP, name) for name in kept_columns]
    pred_arguments = [(ColumnRole.PRED, pred) for pred in preds.values()]
    if inputs.data is None:
        roles, sources = zip(*arguments, *pred_arguments, strict=True)
        snapshot = ZarrSnapshot(sources)
        names = [*(role.value for role, _ in arguments), *preds]
        arrays = list(zip(names, sources, strict=True))
        datasets = [_assign_roles(open_arrays(arrays, scheduler, inputs.by_position), roles)]
    else:
        specs = _create_input_specs(arguments, pred_arguments, inputs)
        sources = tuple(spec.data for spec in specs)
        snapshot = ZarrSnapshot(source for spec in specs for source in _list_sources(spec))
        is_join = inputs.on is not None
        repeated_roles = {ColumnRole.COUNT} if is_join else set()
        if is_join and unmatched == "singleton":
            repeated_roles.update(_SHARED_ROLES)
        # An edge list shares no column with the other side.
        has_edges = any(isinstance(side, Edges) for side in (truth, *preds.values()))
        datasets = [
            dataset
            for group in ([[spec] for spec in specs] if has_edges else [specs])
            for dataset in _open_specs(
                group, read_options, scheduler, inputs.by_position, repeated_roles
            )
        ]
        if inputs.pred_data is None:
            _reject_self_comparison(specs[0], datasets[0].file_count)
    input_names = tuple(dataset.name for dataset in datasets)
    file_count = sum(dataset.file_count for dataset in datasets)
    if inputs.by_position and datasets[2:]:
        _validate_shared_columns(datasets[1:])
    if inputs.by_position and datasets[1:] and align:
        runs = _align_datasets(datasets[1:], scheduler)
        datasets = [_align_datasets([datasets[0], runs], scheduler)]
    return JobInputs(tuple(datasets), input_names, file_count, sources, snapshot)


def _list_sources(spec: InputSpec) -> list[object]:
    """Return the requested arrays if `spec.data` is a mapping, and otherwise `spec.data`."""
    if isinstance(spec.data, Mapping):
        return [spec.data[key] for key in spec.data if str(key) in spec.columns]
    return [spec.data]


def _reject_self_comparison(spec: InputSpec, file_count: int) -> None:
    """Raise InputError if both sides are one column of several files, which may be two runs."""
    columns = zip(spec.roles, spec.columns, strict=True)
    pred_names = {name for role, name in columns if role is ColumnRole.PRED}
    if file_count > 1 and pred_names == {spec.columns[0]}:
        raise InputError(
            t"The {file_count:,} files are read as one dataset, so column {spec.columns[0]!r} "
            t"would be compared with itself. Pass the prediction's files as "
            t"{OptionName('pred_data')}, with {OptionName('on')} or {OptionName('by_position')}."
        )


def _align_datasets(datasets: Sequence[Dataset], scheduler: TaskScheduler) -> Dataset:
    """Align `datasets` by position in a balanced tree, as each level may reread a partition."""
    from dask_pairs.sources.positional import align_by_position

    if not (middle := len(datasets) // 2):
        return datasets[0]
    first_half = _align_datasets(datasets[:middle], scheduler)
    second_half = _align_datasets(datasets[middle:], scheduler)
    return align_by_position(first_half, second_half, scheduler)


def _validate_shared_columns(runs: Sequence[Dataset]) -> None:
    for column in runs[0].columns:
        if column.role in _SHARED_ROLES:
            raise InputError(
                t"With several runs and {OptionName('by_position')}, the "
                t"{OptionName(column.role.value)} column {column.name!r} must be in the dataset "
                t"of the truth."
            )


def _create_input_specs(
    truth_columns: list[_Argument], pred_columns: list[_Argument], inputs: InputOptions
) -> list[InputSpec]:
    """Return one spec, or one per dataset. All then request the columns of `_SHARED_ROLES`."""
    if inputs.pred_data is None:
        return [_create_input_spec(inputs.data, truth_columns + pred_columns, "truth", inputs)]
    truth_ids, pred_ids = ([(ColumnRole.ID, name) for name in ids] for ids in inputs.id_columns)
    shared_columns = [column for column in truth_columns if column[0] in _SHARED_ROLES]
    runs: Iterable[tuple[object, list[_Argument]]] = [(inputs.pred_data, pred_columns)]
    if isinstance(inputs.pred_data, RunDatasets):
        runs = zip(inputs.pred_data.datasets, ([column] for column in pred_columns), strict=True)
    return [_create_input_spec(inputs.data, truth_ids + truth_columns, "truth", inputs)] + [
        _create_input_spec(data, pred_ids + shared_columns + columns, "pred", inputs)
        for data, columns in runs
    ]


def _create_input_spec(
    data: object, columns: list[_Argument], side: str, inputs: InputOptions
) -> InputSpec:
    """Return the spec of `columns` in `data`, with the options of `side`: "truth" or "pred"."""
    if edges := next((name for _, name in columns if isinstance(name, Edges)), None):
        roles = ColumnRole.ID, ColumnRole.ID, ColumnRole.SIMILARITY
        columns = list(zip(roles, edges.columns, strict=False))
    for role, name in columns:
        if not isinstance(name, str | int):
            option = OptionName("on" if role is ColumnRole.ID else role.value)
            raise InputError(
                t"With {OptionName('data')}, {option} must name a column, "
                t"not be a {type(name).__name__}."
            )
    return InputSpec(
        data,
        columns=tuple(str(name) for _, name in columns),
        roles=tuple(role for role, _ in columns),
        format=getattr(inputs, f"{side}_format"),
        encoding=inputs.encoding,
        escape_char=inputs.escape_char,
        has_header=not (inputs.no_header or getattr(inputs, f"{side}_no_header")),
        no_header_option="no_header" if inputs.pred_data is None else f"{side}_no_header",
        delimiter=inputs.delimiter,
        null_values=inputs.null_values,
    )


def _open_specs(
    specs: Sequence[InputSpec],
    read_options: ReadOptions,
    scheduler: TaskScheduler,
    by_position: bool,
    repeated_roles: Container[ColumnRole],
) -> list[Dataset]:
    """Open each spec, omitting a shared column from a side that lacks it or does not need it.

    The second side needs the columns that the first lacks, and those of `repeated_roles`.
    """
    first_errors: dict[str, MissingColumnError] = {}

    def open_spec(spec: InputSpec, is_first: bool) -> Dataset:
        try:
            dataset = open_dataset(spec, read_options, scheduler, by_position)
        except MissingColumnError as error:
            columns = zip(spec.roles, spec.columns, strict=True)
            roles = [role for role, name in columns if name == error.column]
            if len(specs) == 1 or not roles or not set(roles) <= set(_SHARED_ROLES):
                raise
            if is_first:
                first_errors[error.column] = error
            elif error.column in first_errors:
                raise InputError(
                    t"Neither dataset has the {OptionName(roles[0].value)} column "
                    t"{error.column!r}. {first_errors[error.column]} {error}"
                ) from None
            return open_spec(_remove_column(spec, roles[0], error.column), is_first)
        return _assign_roles(dataset, spec.roles)

    datasets = [open_spec(specs[0], is_first=True)]
    for spec in specs[1:]:
        for role, name in zip(spec.roles, spec.columns, strict=True):
            if role in _SHARED_ROLES and name not in first_errors and role not in repeated_roles:
                spec = _remove_column(spec, role, name)
        datasets.append(open_spec(spec, is_first=False))
    return datasets


def _remove_column(spec: InputSpec, role: ColumnRole, name: str) -> InputSpec:
    mask = [column != (role, name) for column in zip(spec.roles, spec.columns, strict=True)]
    return replace(
        spec, columns=tuple(compress(spec.columns, mask)), roles=tuple(compress(spec.roles, mask))
    )


def _assign_roles(dataset: Dataset, roles: Iterable[ColumnRole]) -> Dataset:
    columns = zip(dataset.columns, roles, strict=True)
    return replace(dataset, columns=tuple(replace(column, role=role) for column, role in columns))
